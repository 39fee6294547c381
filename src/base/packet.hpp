#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <vector>

#include "skerry/error.hpp"

namespace skerry {

template <class T>
concept Plain = std::is_arithmetic_v<T> || std::is_enum_v<T>;

/// A struct that lists its members as `static auto fields(auto& self) { return std::tie(self.a, self.b); }`.
template <class T>
concept Composite = requires(T item) { T::fields(item); };

/// Lays values end to end for another rank of the same build. Not a file format.
class Packer {
 public:
  template <Plain T>
  Packer& operator<<(T value) {
    bytes_.append(reinterpret_cast<const char*>(&value), sizeof value);
    return *this;
  }
  Packer& operator<<(std::string_view text) {
    *this << text.size();
    bytes_ += text;
    return *this;
  }
  template <class T>
  Packer& operator<<(const std::vector<T>& items) {
    *this << items.size();
    for (const auto& item : items) *this << item;
    return *this;
  }
  template <class Key, class Value>
  Packer& operator<<(const std::map<Key, Value>& items) {
    *this << items.size();
    for (const auto& [key, value] : items) *this << key << value;
    return *this;
  }
  template <class T>
  Packer& operator<<(const std::optional<T>& item) {
    *this << item.has_value();
    return item ? *this << *item : *this;
  }
  template <Composite T>
  Packer& operator<<(const T& item) {
    std::apply([this](const auto&... fields) { (*this << ... << fields); }, T::fields(item));
    return *this;
  }

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

/// Reads back what a Packer wrote, in the same order. The bytes must outlive it.
class Unpacker {
 public:
  explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

  template <Plain T>
  Unpacker& operator>>(T& value) {
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return *this;
  }
  Unpacker& operator>>(std::string& text) {
    text = take(next<size_t>());
    return *this;
  }
  template <class T>
  Unpacker& operator>>(std::vector<T>& items) {
    items.resize(next<size_t>());
    for (auto& item : items) *this >> item;
    return *this;
  }
  template <class Key, class Value>
  Unpacker& operator>>(std::map<Key, Value>& items) {
    for (auto left = next<size_t>(); left > 0; --left) *this >> items[next<Key>()];
    return *this;
  }
  template <class T>
  Unpacker& operator>>(std::optional<T>& item) {
    item = next<bool>() ? std::optional(next<T>()) : std::nullopt;
    return *this;
  }
  template <Composite T>
  Unpacker& operator>>(T& item) {
    std::apply([this](auto&... fields) { (*this >> ... >> fields); }, T::fields(item));
    return *this;
  }

  template <class T>
  T next() {
    T value{};
    *this >> value;
    return value;
  }

 private:
  std::string_view take(size_t count) {
    if (count > rest_.size()) throw RunError("the ranks are out of step; do they all run the same skerry?");
    const auto head = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return head;
  }

  std::string_view rest_;
};

template <class... Values>
std::string pack(const Values&... values) {
  Packer packer;
  (packer << ... << values);
  return packer.bytes();
}

template <class T>
T unpack([[maybe_unused]] std::string_view bytes) {
  if constexpr (!std::is_void_v<T>) return Unpacker(bytes).next<T>();
}

}  // namespace skerry
