#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice::bench {

/// One quantity, measured once in each round.
struct series {
  std::string name;
  std::string unit;
  std::vector<double> values;
};

/// What a run of the benchmark is asked for, and what it has found.
class session {
 public:
  session(std::string only, int rounds) : only_(std::move(only)), rounds_(rounds) {}

  /// Whether a figure whose name starts with `prefix` may be wanted.
  bool wants(std::string_view prefix) const;
  /// How often Sluice and its baselines run in turn.
  int rounds() const { return rounds_; }
  /// The same for a figure whose rounds are short, and scatter by more than its sides differ.
  int many_rounds() const { return 3 * rounds_; }

  /// Records one round's value of a figure. The report gives the median.
  void figure(const std::string& name, double value);
  /// Records a measurement behind a figure, such as "tiny.hand_pool" in "jobs/s", and returns it.
  double raw(const std::string& name, const std::string& unit, double value);

  const std::vector<series>& figures() const { return figures_; }
  const std::vector<series>& raws() const { return raws_; }

 private:
  std::string only_;
  int rounds_;
  std::vector<series> figures_;
  std::vector<series> raws_;
};

struct cost {
  double wall_s;
  double cpu_s;  ///< Of the whole process.
};

double seconds_now();
cost measure(const std::function<void()>& action);
/// The value below which `share` of them lie.
double quantile(std::vector<double> values, double share);
inline double median(std::vector<double> values) { return quantile(std::move(values), 0.5); }

/// Calls `body(0)` to `body(count - 1)` on as many threads, and rethrows the first exception.
void on_threads(int count, const std::function<void(int)>& body);
/// Ends the benchmark with an error unless `holds`.
void require(bool holds, const std::string& what);

}  // namespace sluice::bench
