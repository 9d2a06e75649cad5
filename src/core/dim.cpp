// A symbolic Dim is a polynomial with integer coefficients over atoms: symbols, and the calls of
// floor division, min, max and broadcast that do not simplify. Equal atoms have equal text.
#include "engine/core/dim.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

#include "core/fail.hpp"
#include "core/integers.hpp"
#include "core/symbols.hpp"

namespace engine {
namespace detail {

// Both bound the work that a hostile file can cause, far above what real shape arithmetic needs.
constexpr std::size_t max_atom_text = 1 << 14;
constexpr std::size_t max_factors = 256;

enum class AtomKind { symbol, quotient, min, max, broadcast };

struct Atom {
  AtomKind kind;
  std::vector<Dim> operands;
  std::string text;
  bool nonnegative;
};

using Factors = std::vector<std::shared_ptr<const Atom>>;  // sorted by text

bool by_text(const Factors::value_type& a, const Factors::value_type& b) { return a->text < b->text; }

struct FactorOrder {
  bool operator()(const Factors& a, const Factors& b) const {
    return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end(), by_text);
  }
};

using Polynomial = std::map<Factors, std::int64_t, FactorOrder>;  // no factors: the constant term

struct DimTerms {
  Polynomial terms;
  std::string text;
};

struct DimAlgebra {
  static std::int64_t constant(const Dim& dim) { return dim.constant_; }
  static const DimTerms* terms(const Dim& dim) { return dim.terms_.get(); }

  static Polynomial expand(const Dim& dim) {
    Polynomial polynomial = dim.terms_ ? dim.terms_->terms : Polynomial();
    if (dim.constant_ != 0) polynomial[{}] = dim.constant_;
    return polynomial;
  }

  static Dim normalize(Polynomial polynomial) {
    Dim dim(polynomial[{}]);
    std::erase_if(polynomial, [](const auto& term) { return term.first.empty() || term.second == 0; });
    if (polynomial.empty()) return dim;

    std::string text;
    std::size_t factor_count = 0;
    for (const auto& [factors, coefficient] : polynomial) {
      if (coefficient < 0 || !text.empty()) text += text.empty() ? "-" : coefficient < 0 ? " - " : " + ";
      const std::int64_t magnitude = checked_multiply(coefficient, coefficient < 0 ? -1 : 1);
      if (magnitude != 1) text += fmt::format("{}*", magnitude);
      for (const auto& factor : factors) text.append(factor->text).append("*");
      text.pop_back();
      factor_count += factors.size();
    }
    if (factor_count > max_factors) fail("a symbolic size has more than {} factors", max_factors);
    dim.terms_ = std::make_shared<DimTerms>(DimTerms{std::move(polynomial), std::move(text)});
    return dim;
  }
};

namespace {

Dim from_atom(Atom atom) {
  if (atom.text.size() > max_atom_text) fail("a symbolic size is longer than {} characters", max_atom_text);
  return DimAlgebra::normalize({{{std::make_shared<const Atom>(std::move(atom))}, 1}});
}

/// The atom, if `dim` is one atom of this kind plus a constant.
const Atom* shifted_atom(const Dim& dim, AtomKind kind) {
  const DimTerms* terms = DimAlgebra::terms(dim);
  if (terms == nullptr || terms->terms.size() != 1) return nullptr;
  const auto& [factors, coefficient] = *terms->terms.begin();
  return coefficient == 1 && factors.size() == 1 && factors[0]->kind == kind ? factors[0].get() : nullptr;
}

const Atom* lone_atom(const Dim& dim, AtomKind kind) {
  return DimAlgebra::constant(dim) == 0 ? shifted_atom(dim, kind) : nullptr;
}

/// Whether `a <= b` whatever the symbols are.
bool at_most(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a.value() <= b.value();
  if (a.is_static() && a.value() <= 0 && b.is_nonnegative()) return true;
  const Atom* least = lone_atom(a, AtomKind::min);
  if (least != nullptr && std::ranges::count(least->operands, b) > 0) return true;
  return (b - a).is_nonnegative();
}

/// min, max and broadcast are associative, commutative and idempotent, so their operands form a set.
Dim set_atom(AtomKind kind, std::string_view name, const Dim& a, const Dim& b) {
  std::map<std::string, Dim> members;
  for (const Dim& side : {a, b}) {
    const Atom* nested = lone_atom(side, kind);
    for (const Dim& member : nested ? nested->operands : std::vector{side})
      members[to_string(member)] = member;
  }
  Atom atom{kind, {}, {}, true};
  for (const auto& entry : members) {
    const auto makes_it_redundant = [&](const auto& other) {
      if (kind == AtomKind::broadcast || other.first == entry.first) return false;
      return kind == AtomKind::min ? at_most(other.second, entry.second)
                                   : at_most(entry.second, other.second);
    };
    if (std::ranges::none_of(members, makes_it_redundant)) atom.operands.push_back(entry.second);
  }
  if (atom.operands.size() == 1) return atom.operands[0];
  atom.text = fmt::format("{}({})", name, join(atom.operands));
  if (kind == AtomKind::min) atom.nonnegative = a.is_nonnegative() && b.is_nonnegative();
  if (kind == AtomKind::max) atom.nonnegative = a.is_nonnegative() || b.is_nonnegative();
  return from_atom(std::move(atom));
}

Dim quotient_atom(const Dim& a, const Dim& b) {
  const auto operand = [](const Dim& dim) {
    return dim.is_static() || !dim.symbol().empty() ? to_string(dim) : fmt::format("({})", dim);
  };
  return from_atom({AtomKind::quotient,
                    {a, b},
                    fmt::format("({}/{})", operand(a), operand(b)),
                    a.is_nonnegative() && b.is_nonnegative()});
}

Dim divide_by_constant(const Dim& dividend, std::int64_t divisor) {
  // Whole multiples of the divisor leave the rounding.
  Polynomial whole;
  Polynomial rest;
  for (const auto& [factors, coefficient] : DimAlgebra::expand(dividend)) {
    whole[factors] = floor_div(coefficient, divisor);
    rest[factors] = coefficient % divisor + (coefficient % divisor < 0 ? divisor : 0);
  }
  Dim quotient = DimAlgebra::normalize(std::move(whole));
  const Dim remainder = DimAlgebra::normalize(std::move(rest));
  if (remainder.is_static()) return quotient;

  // (a/b + c)/d is (a + c*b)/(b*d), which keeps the sizes of a strided network flat.
  const Atom* inner = shifted_atom(remainder, AtomKind::quotient);
  if (inner != nullptr && inner->operands[1].is_static()) {
    const Dim& inner_divisor = inner->operands[1];
    return quotient +
           (inner->operands[0] + DimAlgebra::constant(remainder) * inner_divisor) / (inner_divisor * divisor);
  }
  return quotient + quotient_atom(remainder, divisor);
}

/// Long division that succeeds only without a remainder, as when a reshape infers a size.
std::optional<Dim> divide_exactly(Dim dividend, const Dim& divisor) {
  const auto leading = [](const Dim& dim) {
    const Polynomial polynomial = DimAlgebra::expand(dim);
    return *std::max_element(polynomial.begin(), polynomial.end(), [](const auto& a, const auto& b) {
      return a.first.size() != b.first.size() ? a.first.size() < b.first.size()
                                              : FactorOrder()(b.first, a.first);
    });
  };
  const auto [lead, scale] = leading(divisor);
  Dim quotient;
  for (std::size_t step = 0; step < max_factors && !dividend.is_static(); ++step) {
    const auto [factors, coefficient] = leading(dividend);
    Factors left;
    std::set_difference(factors.begin(), factors.end(), lead.begin(), lead.end(), std::back_inserter(left),
                        by_text);
    if (left.size() + lead.size() != factors.size() || coefficient % scale != 0) return std::nullopt;
    const Dim term = DimAlgebra::normalize({{left, coefficient / scale}});
    quotient = quotient + term;
    dividend = dividend - term * divisor;
  }
  return dividend == 0 ? std::optional(quotient) : std::nullopt;
}

/// Whether `a` is min(b, n) for n > 1, as when a table of positions is cut to a sequence's length.
bool is_capped(const Dim& a, const Dim& b) {
  const Atom* least = lone_atom(a, AtomKind::min);
  return least != nullptr && std::ranges::all_of(least->operands, [&](const Dim& operand) {
           return operand == b || (operand.is_static() && operand.value() > 1);
         });
}

Dim evaluate(const Atom& atom, const Bindings& bindings) {
  if (atom.kind == AtomKind::symbol) {
    const auto found = bindings.find(atom.text);
    return found == bindings.end() ? from_atom(atom) : found->second;
  }
  Dim result = atom.operands[0].substitute(bindings);
  for (std::size_t i = 1; i < atom.operands.size(); ++i) {
    const Dim next = atom.operands[i].substitute(bindings);
    switch (atom.kind) {
      case AtomKind::quotient: result = result / next; break;
      case AtomKind::min: result = min(result, next); break;
      case AtomKind::max: result = max(result, next); break;
      default: result = broadcast(result, next);
    }
  }
  return result;
}

}  // namespace

Dim make_symbol(std::string name) { return from_atom({AtomKind::symbol, {}, std::move(name), true}); }

DimOperation take_apart(const Dim& dim) {
  using Kind = DimOperation::Kind;
  const Polynomial terms = DimAlgebra::expand(dim);
  std::vector<Dim> operands;
  if (terms.size() > 1) {
    for (const auto& term : terms) operands.push_back(DimAlgebra::normalize({term}));
    return {Kind::sum, operands};
  }
  const auto& [factors, coefficient] = *terms.begin();
  if (coefficient != 1) operands.emplace_back(coefficient);
  for (const auto& factor : factors) operands.push_back(from_atom(*factor));
  if (operands.size() > 1) return {Kind::product, operands};
  const AtomKind kind = factors[0]->kind;
  return {kind == AtomKind::quotient ? Kind::quotient
          : kind == AtomKind::min    ? Kind::min
          : kind == AtomKind::max    ? Kind::max
                                     : Kind::broadcast,
          factors[0]->operands};
}

}  // namespace detail

using namespace detail;

std::int64_t Dim::throw_symbolic() const { fail("the size '{}' is not known until the graph runs", *this); }

bool Dim::same_terms(const Dim& a, const Dim& b) {
  return a.terms_ && b.terms_ && a.terms_->text == b.terms_->text;
}

std::string_view Dim::symbol() const {
  const Atom* atom = lone_atom(*this, AtomKind::symbol);
  return atom ? std::string_view(atom->text) : std::string_view();
}

bool Dim::is_nonnegative() const {
  return constant_ >= 0 && (!terms_ || std::ranges::all_of(terms_->terms, [](const auto& term) {
           return term.second > 0 && std::ranges::all_of(term.first, &Atom::nonnegative);
         }));
}

Dim Dim::substitute(const Bindings& bindings) const {
  Dim sum = constant_;
  if (!terms_) return sum;
  for (const auto& [factors, coefficient] : terms_->terms) {
    Dim product = coefficient;
    for (const auto& factor : factors) product = product * evaluate(*factor, bindings);
    sum = sum + product;
  }
  return sum;
}

void Dim::collect_symbols(std::set<std::string>& symbols) const {
  if (!terms_) return;
  for (const auto& term : terms_->terms) {
    for (const auto& factor : term.first) {
      if (factor->kind == AtomKind::symbol) symbols.insert(factor->text);
      for (const Dim& operand : factor->operands) operand.collect_symbols(symbols);
    }
  }
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_add(a.value(), b.value());
  Polynomial sum = DimAlgebra::expand(a);
  for (const auto& [factors, coefficient] : DimAlgebra::expand(b)) {
    sum[factors] = checked_add(sum[factors], coefficient);
  }
  return DimAlgebra::normalize(std::move(sum));
}

Dim operator-(const Dim& a) { return a * -1; }
Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return checked_multiply(a.value(), b.value());
  Polynomial product;
  const Polynomial right = DimAlgebra::expand(b);
  for (const auto& [left_factors, left_coefficient] : DimAlgebra::expand(a)) {
    for (const auto& [right_factors, right_coefficient] : right) {
      Factors factors;
      std::ranges::merge(left_factors, right_factors, std::back_inserter(factors), by_text);
      product[factors] = checked_add(product[factors], checked_multiply(left_coefficient, right_coefficient));
    }
  }
  return DimAlgebra::normalize(std::move(product));
}

Dim operator/(const Dim& a, const Dim& b) {
  if (!b.is_static()) {
    const std::optional<Dim> exact = divide_exactly(a, b);
    return exact ? *exact : quotient_atom(a, b);
  }
  if (b.value() == 0) fail("the size {} is divided by zero", a);
  if (b.value() < 0) return -a / -b;
  return a.is_static() ? floor_div(a.value(), b.value()) : divide_by_constant(a, b.value());
}

Dim min(const Dim& a, const Dim& b) {
  return at_most(a, b) ? a : at_most(b, a) ? b : set_atom(AtomKind::min, "min", a, b);
}

Dim max(const Dim& a, const Dim& b) {
  return at_most(a, b) ? b : at_most(b, a) ? a : set_atom(AtomKind::max, "max", a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_static() && b.is_static()) fail("sizes {} and {} cannot be broadcast together", a, b);
  if (a.is_static() || is_capped(b, a)) return a;
  if (b.is_static() || is_capped(a, b)) return b;
  return set_atom(AtomKind::broadcast, "broadcast", a, b);
}

bool differ(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static()) return a.value() != b.value();
  return (a - b - 1).is_nonnegative() || (b - a - 1).is_nonnegative();
}

std::string to_string(const Dim& dim) {
  const std::int64_t constant = DimAlgebra::constant(dim);
  if (dim.is_static()) return fmt::to_string(constant);
  const std::string& terms = DimAlgebra::terms(dim)->text;
  if (constant == 0) return terms;
  return fmt::format("{} {} {}", terms, constant < 0 ? '-' : '+',
                     fmt::to_string(constant).substr(constant < 0 ? 1 : 0));
}

}  // namespace engine
