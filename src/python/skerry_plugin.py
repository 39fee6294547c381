"""Another name for `skerry.plugin`, which existing plug-ins import."""

import sys

from skerry import plugin

sys.modules[__name__] = plugin
