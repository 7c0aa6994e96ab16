#pragma once

#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "libdb/model.h"

namespace opaline {

// An amount for each column of a report. Only those with samples take room: with a column for each thread
// there can be thousands, and most functions run in few.
class Amounts {
 public:
  struct Entry {
    size_t column;
    db::Amount amount;
  };

  void add(size_t column, const db::Amount& amount) {
    const size_t place = place_of(column);
    if (place == entries_.size() || entries_[place].column != column)
      entries_.insert(entries_.begin() + static_cast<ptrdiff_t>(place), {column, {}});
    entries_[place].amount += amount;
  }

  void add(const Amounts& other) {
    for (const auto& [column, amount] : other) add(column, amount);
  }

  db::Amount operator[](size_t column) const {
    const size_t place = place_of(column);
    return place < entries_.size() && entries_[place].column == column ? entries_[place].amount
                                                                       : db::Amount();
  }

  [[nodiscard]] db::Amount front() const { return (*this)[0]; }

  [[nodiscard]] db::Amount sum() const {
    db::Amount sum;
    for (const Entry& entry : entries_) sum += entry.amount;
    return sum;
  }

  // In the order of their columns.
  [[nodiscard]] const Entry* begin() const { return entries_.data(); }
  [[nodiscard]] const Entry* end() const { return begin() + entries_.size(); }

 private:
  [[nodiscard]] size_t place_of(size_t column) const {
    return static_cast<size_t>(std::ranges::lower_bound(begin(), end(), column, {}, &Entry::column) -
                               begin());
  }

  boost::container::small_vector<Entry, 1> entries_;
};

}  // namespace opaline
