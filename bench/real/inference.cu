// real.chain, real.batching and real.handle_memory: an inference server, a row a request.

#include "real/hand_server.cuh"
#include "sluice/sluice.hpp"
#include "suites.hpp"

namespace sluice::bench {
namespace {

/// Requests over a few distinct inputs, whose answers are known.
class traffic {
 public:
  static constexpr std::size_t count = 25'600;

  explicit traffic(const dense_model& model) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) inputs_[i] = noise(9, i) / 0x1p31F - 1;
    std::vector<request> distinct;
    while (distinct.size() < kinds) distinct.push_back(at(distinct.size()));
    graph_runner(model, kinds).serve(distinct, kinds);
    for (std::size_t i = 0; i < expected_.size(); ++i) expected_[i] = outputs_[i];
  }

  request at(std::size_t i) {
    return {
        std::span(inputs_).subspan(i % kinds * dense_model::input_width, dense_model::input_width),
        std::span(outputs_).subspan(i * dense_model::output_width, dense_model::output_width)};
  }

  /// Each client asks again as soon as it has its answer.
  std::function<void()> from_clients(int clients, const std::function<void(int, request)>& ask) {
    return [=, this] {
      for_each_item(clients, count, [&](int client, std::size_t i) { ask(client, at(i)); });
    };
  }

  checked_race race(session& run, const std::string& figure) {
    return {run, figure, count, [this] { std::ranges::fill(outputs_, __half(2.0F)); },
            [this] { return are_answers_right(); }};
  }

 private:
  static constexpr std::size_t kinds = 251;

  // cuBLAS sums in another order for each number of rows.
  bool are_answers_right() const {
    std::atomic<bool> are_right{true};
    for_each_item(expert_threads, count, [&](int /*thread*/, std::size_t row) {
      const std::size_t first = row * dense_model::output_width;
      for (std::size_t i = first; i < first + dense_model::output_width; ++i) {
        const float difference = static_cast<float>(outputs_[i]) - expected_[i % expected_.size()];
        if (!(std::abs(difference) < 0.02F)) are_right = false;
      }
    });
    return are_right;
  }

  std::vector<__half> inputs_ = std::vector<__half>(kinds * dense_model::input_width);
  std::vector<__half> outputs_ = std::vector<__half>(count * dense_model::output_width);
  std::vector<float> expected_ = std::vector<float>(kinds * dense_model::output_width);
};

struct model_function {
  void operator()(job_context job, span<const __half> input, span<__half> work,
                  span<__half> output) const {
    model->forward(cublas_handle(job), job, job.rows(), input.data(), work.data(), output.data());
  }

  const dense_model* model;
};

template <class Function>
auto asking(runtime& gpu, Function function) {
  return [&gpu, function](int /*client*/, request asked) {
    gpu.run(function, in(asked.input), scratch<__half>(dense_model::work_width), out(asked.output));
  };
}

void race_chain(session& run, const dense_model& model, traffic& requests) {
  constexpr int clients = 8;
  std::deque<graph_runner> runners;
  while (runners.size() < clients) runners.emplace_back(model, 1).serve({}, 1);
  runtime gpu({.back_end = back_end::cuda});
  checked_race race = requests.race(run, "real.chain");
  race.rounds = run.many_rounds();
  race.compare(
      requests.from_clients(
          clients, [&](int client, request asked) { runners[client].serve({&asked, 1}, 1); }),
      requests.from_clients(clients, asking(gpu, replayed(model_function{&model}))));
  race.rate_of("sluice_not_replayed",
               requests.from_clients(clients, asking(gpu, model_function{&model})));
}

void race_batching(session& run, const dense_model& model, traffic& requests) {
  constexpr int clients = hand_batcher::most_rows;
  hand_batcher by_hand(model);
  runtime gpu({.back_end = back_end::cuda});
  const auto batched_model = dynamic_batch(replayed(model_function{&model}), {.pad_to = 8});
  requests.race(run, "real.batching")
      .compare(requests.from_clients(clients,
                                     [&](int /*client*/, request asked) { by_hand.serve(asked); }),
               requests.from_clients(clients, asking(gpu, batched_model)));
  const runtime_statistics after = gpu.statistics();
  run.raw("real.batching.sluice_rows", "rows/batch",
          static_cast<double>(after.jobs_succeeded) / static_cast<double>(after.dispatches));
}

double used_gpu_bytes() {
  std::size_t free_bytes = 0;
  std::size_t all_bytes = 0;
  check(cudaMemGetInfo(&free_bytes, &all_bytes));
  return static_cast<double>(all_bytes - free_bytes);
}

// Neither the pools nor the cache give memory back by themselves here, so the end is the peak.
void measure_handle_memory(session& run, const dense_model& model, traffic& requests) {
  constexpr std::size_t budget_bytes = 256 << 20;
  graph_runner(model, 1).serve({}, 1);  // Loads the kernels.
  for (int round = 0; round < run.rounds(); ++round) {
    const double before = used_gpu_bytes();
    runtime gpu({.back_end = back_end::cuda, .device_budget_bytes = budget_bytes});
    requests.race(run, "real.handle_memory").rate_of("sluice", [&] {
      job_set jobs;
      for (std::size_t i = 0; i < traffic::count; ++i) {
        jobs.add(gpu.submit(model_function{&model}, in(requests.at(i).input),
                            scratch<__half>(dense_model::work_width), out(requests.at(i).output)));
      }
      while (auto ended = jobs.next()) ended->job.get();
    });
    run.raw("real.handle_memory.handles", "objects",
            static_cast<double>(gpu.statistics().cache.made));
    run.figure("real.handle_memory", (used_gpu_bytes() - before) / budget_bytes);
  }
}

}  // namespace

void measure_inference(session& run) {
  const bool wants_memory = run.wants("real.handle_memory");
  if (!run.wants("real.chain") && !run.wants("real.batching") && !wants_memory) return;
  const dense_model model;
  traffic requests(model);
  if (run.wants("real.chain")) race_chain(run, model, requests);
  if (run.wants("real.batching")) race_batching(run, model, requests);
  if (wants_memory) measure_handle_memory(run, model, requests);
}

}  // namespace sluice::bench
