"""Lets the bundle's Python import the host's packages, after its own. The env script finds them."""

import os
import site

for folder in filter(None, os.environ.get("SKERRY_HOST_PACKAGES", "").split(os.pathsep)):
    site.addsitedir(folder)
