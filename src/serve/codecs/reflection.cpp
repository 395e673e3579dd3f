// Turns services.txt into FileDescriptorProtos. In that file a declaration is a keyword, a name and
// its members, and may use the types of its own and of earlier files by their short names:
//
//   file PATH PACKAGE
//   message NAME FIELD=NUMBER:TYPE...    *TYPE repeats, %TYPE is a map from strings, and |TYPE
//                                        belongs to the message's one oneof. In JSON, FIELD! is
//                                        not put in camel case.
//   enum NAME VALUE=NUMBER...            $codes and $dtypes stand for the lists that the code has
//   service NAME METHOD=REQUEST:REPLY... *REPLY is a stream

#include "serve/codecs/reflection.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>
#include <sstream>
#include <vector>

#include "base/text.h"
#include "formats/models/graph_def.h"
#include "formats/proto/wire.h"
#include "serve/status.h"

namespace headrace::serve {
namespace {

using formats::Writer;

constexpr std::string_view kSource =
#include "serve/codecs/services.txt.inc"
    ;

struct Declaration {
  std::string keyword;
  /// "Outer.Inner" for a nested one.
  std::string name;
  /// Each one's name, and what follows its "=".
  std::vector<std::pair<std::string, std::string>> members;
  std::string package;
  std::string file;

  std::string full_name() const { return package + '.' + name; }
};

void add_member(Declaration& declaration, const std::string& word) {
  auto& members = declaration.members;
  if (word == "$codes") {
    for (int code = 0; code < kCodeCount; ++code)
      members.emplace_back(name_of(static_cast<Code>(code)), std::to_string(code));
  } else if (word == "$dtypes") {
    for (formats::DataType type; type.name().starts_with("DT_"); ++type.code)
      members.emplace_back(type.name(), std::to_string(type.code));
  } else {
    members.emplace_back(word.substr(0, word.find('=')), word.substr(word.find('=') + 1));
  }
}

std::vector<Declaration> parse_declarations() {
  std::vector<Declaration> declarations;
  std::string file;
  std::string package;
  std::istringstream source{std::string(kSource)};
  for (std::string word; source >> word;) {
    if (word == "#") {
      std::getline(source, word);
    } else if (word == "file") {
      source >> file >> package;
    } else if (word == "message" || word == "enum" || word == "service") {
      source >> declarations.emplace_back(Declaration{word, "", {}, package, file}).name;
    } else {
      add_member(declarations.back(), word);
    }
  }
  return declarations;
}

std::string camel_case(std::string_view name, bool starts_upper) {
  std::string result;
  for (const char c : name) {
    if (c != '_') result += starts_upper ? static_cast<char>(std::toupper(c)) : c;
    starts_upper = c == '_';
  }
  return result;
}

class Descriptors {
 public:
  Descriptors() : declarations_(parse_declarations()) {
    for (const Declaration& declaration : declarations_) {
      if (!files_.contains(declaration.file)) describe_file(declaration.file, declaration.package);
    }
  }

  /// The file of a type, a service or a method. Empty if there is none.
  std::string file_of(std::string_view symbol) const {
    for (const Declaration& declaration : declarations_) {
      const std::string name = declaration.full_name();
      if (symbol == name || symbol.starts_with(name + '.')) return declaration.file;
    }
    return {};
  }
  bool has_file(const std::string& file) const { return files_.contains(file); }
  /// Adds the file, and then those that it needs, to a FileDescriptorResponse.
  void add_file(const std::string& file, Writer& response, std::set<std::string>& added) const {
    if (!added.insert(file).second) return;
    response.add_bytes(1, files_.at(file).descriptor);
    for (const std::string& other : files_.at(file).imports) add_file(other, response, added);
  }

 private:
  struct File {
    std::string descriptor;
    std::set<std::string> imports;
  };

  void describe_file(const std::string& path, const std::string& package) {
    File& file = files_[path];
    Writer out;
    out.add_bytes(1, path);
    out.add_bytes(2, package);
    for (const Declaration& each : declarations_) {
      if (each.file != path || each.name.find('.') != std::string::npos) continue;
      if (each.keyword == "message") out.add_message(4, message(each));
      if (each.keyword == "enum") out.add_message(5, enumeration(each));
      if (each.keyword == "service") out.add_message(6, service(each));
    }
    for (const std::string& other : file.imports) out.add_bytes(3, other);
    out.add_bytes(12, "proto3");
    file.descriptor = out.str();
  }

  /// Also notes the import that `user` needs for it.
  const Declaration& type_named(const std::string& name, const Declaration& user) {
    const auto found = std::ranges::find(declarations_, name, &Declaration::name);
    HR_ASSERT(found != declarations_.end());
    if (found->file != user.file) files_[user.file].imports.insert(found->file);
    return *found;
  }

  static Writer named(const Declaration& declaration) {
    Writer out;
    out.add_bytes(1, declaration.name.substr(declaration.name.rfind('.') + 1));
    return out;
  }

  /// A `type` that starts with a dot is the full name of a message.
  Writer field(const Declaration& owner, const std::string& name, int number,
               const std::string& type, bool repeats) {
    static const std::map<std::string, int> scalars = {
        {"double", 1}, {"float", 2},  {"int64", 3},  {"uint64", 4}, {"int32", 5},
        {"bool", 8},   {"string", 9}, {"bytes", 12}, {"uint32", 13}};
    constexpr int kMessage = 11;
    constexpr int kEnum = 14;
    const std::string plain = name.substr(0, name.find('!'));
    Writer out;
    out.add_bytes(1, plain);
    out.add_integer(3, number);
    out.add_integer(4, repeats ? 3 : 1);
    if (scalars.contains(type)) {
      out.add_integer(5, scalars.at(type));
    } else {
      const Declaration* declared = type[0] == '.' ? nullptr : &type_named(type, owner);
      out.add_integer(5, declared != nullptr && declared->keyword == "enum" ? kEnum : kMessage);
      out.add_bytes(6, declared != nullptr ? '.' + declared->full_name() : type);
    }
    out.add_bytes(10, name == plain ? camel_case(name, false) : plain);
    return out;
  }

  Writer map_entry(const Declaration& owner, const std::string& name, const std::string& type) {
    Writer options;
    options.add_integer(7, 1);
    Writer out;
    out.add_bytes(1, name);
    out.add_message(2, field(owner, "key", 1, "string", false));
    out.add_message(2, field(owner, "value", 2, type, false));
    out.add_message(7, std::move(options));
    return out;
  }

  Writer message(const Declaration& declaration) {
    Writer out = named(declaration);
    bool has_oneof = false;
    for (const auto& [name, definition] : declaration.members) {
      std::string type = definition.substr(definition.find(':') + 1);
      const char mark = type[0];
      if (std::isalpha(mark) == 0) type.erase(0, 1);
      if (mark == '%') {
        const std::string entry = camel_case(name, true) + "Entry";
        out.add_message(3, map_entry(declaration, entry, type));
        type = fmt::format(".{}.{}", declaration.full_name(), entry);
      }
      Writer one =
          field(declaration, name, std::stoi(definition), type, mark == '*' || mark == '%');
      if (mark == '|') one.add_integer(9, 0);
      has_oneof = has_oneof || mark == '|';
      out.add_message(2, std::move(one));
    }
    for (const Declaration& inner : declarations_) {
      if (!inner.name.starts_with(declaration.name + '.')) continue;
      const bool is_enum = inner.keyword == "enum";
      out.add_message(is_enum ? 4 : 3, is_enum ? enumeration(inner) : message(inner));
    }
    if (has_oneof) out.add_message(8, named({.name = "choice"}));
    return out;
  }

  static Writer enumeration(const Declaration& declaration) {
    Writer out = named(declaration);
    for (const auto& [name, number] : declaration.members) {
      Writer value = named({.name = name});
      value.add_integer(2, std::stoi(number));
      out.add_message(2, std::move(value));
    }
    return out;
  }

  Writer service(const Declaration& declaration) {
    Writer out = named(declaration);
    for (const auto& [name, definition] : declaration.members) {
      const std::vector<std::string> types = split_text(definition, ':');
      const bool streams = types[1].starts_with('*');
      Writer method = named({.name = name});
      method.add_bytes(2, '.' + type_named(types[0], declaration).full_name());
      method.add_bytes(3, '.' + type_named(types[1].substr(streams), declaration).full_name());
      if (streams) method.add_integer(6, 1);
      out.add_message(2, std::move(method));
    }
    return out;
  }

  std::vector<Declaration> declarations_;
  std::map<std::string, File> files_;
};

}  // namespace

std::string reflection_reply(std::string_view request, std::span<const std::string> services) {
  enum Question : uint8_t { kFileByName = 3, kFileOfSymbol, kExtension, kExtensions, kServices };
  static const Descriptors descriptors;
  int question = 0;
  std::string subject;
  for (formats::Reader in(request); in.next();) {
    if (in.field() < kFileByName || in.field() > kServices) continue;
    question = in.field();
    subject = in.bytes();
  }
  Writer reply;
  reply.add_bytes(2, request);
  Writer answer;
  const std::string file = question == kFileByName ? subject : descriptors.file_of(subject);
  if (question == kServices) {
    for (const std::string& name : services) {
      Writer service;
      service.add_bytes(1, name);
      answer.add_message(1, std::move(service));
    }
    reply.add_message(6, std::move(answer));
  } else if (!descriptors.has_file(file) || question == kExtension) {
    answer.add_integer(1, static_cast<int>(Code::NotFound));
    answer.add_bytes(2, "the server does not know " + in_quotes(subject));
    reply.add_message(7, std::move(answer));
  } else if (question == kExtensions) {
    answer.add_bytes(1, subject);
    reply.add_message(5, std::move(answer));
  } else {
    std::set<std::string> added;
    descriptors.add_file(file, answer, added);
    reply.add_message(4, std::move(answer));
  }
  return reply.str();
}

}  // namespace headrace::serve
