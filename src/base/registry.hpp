#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>

namespace skerry {

/// Throws InputError if two components have registered the same keyword.
void require_unique_keywords();

/// The keywords that each loaded plug-in has registered.
std::map<std::filesystem::path, std::set<std::string>>& plugin_keywords();

}  // namespace skerry
