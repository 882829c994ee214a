#include <winnow/attention.hpp>

#include <cmath>

#include "guarded_mask.hpp"
#include "support/spaces.hpp"
#include "support/workspace.hpp"

namespace winnow::test {
namespace {

/// 16-bit and float rows, staged as words so that one instance serves every type.
template <class Exec, int Rank, class Word>
class Rows {
 public:
  Rows(const std::vector<Word>& words, const MaskedProblem& p, int tokens, int heads, int width)
      : staged_(words, shape(p, tokens, heads, width), p.spacing), shape_(shape(p, tokens, heads, width)) {}

  template <class Tensor, class T>
  Tensor as() const {
    const winnow::Tensor<Exec, Rank, Word> words = staged_;
    return {static_cast<T*>(const_cast<void*>(words.data())), shape_, words.strides()};
  }
  template <class Tensor>
  Tensor as_16_bits(bool is_float16) const {
    return is_float16 ? as<Tensor, float16>() : as<Tensor, bfloat16>();
  }
  std::vector<Word> read() const { return staged_.read(); }

 private:
  static std::array<std::int64_t, Rank> shape(const MaskedProblem& p, int tokens, int heads, int width) {
    if constexpr (Rank == 4) {
      return {p.sequences(), tokens, heads, width};
    } else {
      return {tokens, heads, width};
    }
  }

  GuardedTensor<Exec, Word, Rank> staged_;
  std::array<std::int64_t, Rank> shape_;
};

using Codes = std::vector<std::uint16_t>;

struct EncodedInputs {
  oracle::FloatFormat format;
  Codes q;
  Codes k;
  Codes v;

  Codes encode(const Vector& values) const {
    Codes codes(values.size());
    std::transform(values.begin(), values.end(), codes.begin(), [&](double value) { return format.encode(value); });
    return codes;
  }
  Vector decode(const Codes& codes) const {
    Vector values(codes.size());
    std::transform(codes.begin(), codes.end(), values.begin(), [&](auto code) { return format.decode(code); });
    return values;
  }
};

/// They start anywhere, as a slice of a longer prefix does.
Ints make_offsets(const Ints& counts, int start) {
  Ints offsets{start};
  for (const int count : counts) offsets.push_back(offsets.back() + count);
  return offsets;
}

template <class Exec, int Rank>
void run(const MaskedProblem& p, const EncodedInputs& inputs, Path path, std::vector<MaskedOutcome>& outcomes) {
  using Input = HeadRows<Exec, Rank>;
  using Output = AttendedRows<Exec, Rank>;
  const int tokens = p.batch_queries();
  const int value_width = p.get_value_width();
  const std::size_t output_size = inputs.q.size() / p.width * value_width;
  const Rows<Exec, Rank, std::uint16_t> q(inputs.q, p, tokens, p.heads, p.width);
  const Rows<Exec, Rank, std::uint16_t> k(inputs.k, p, p.batch_keys(), p.key_heads, p.width);
  const Rows<Exec, Rank, std::uint16_t> v(inputs.v, p, p.batch_keys(), p.key_heads, value_width);
  const Rows<Exec, Rank, std::uint16_t> narrow_output(Codes(output_size, 0xFFFF), p, tokens, p.heads, value_width);
  const Rows<Exec, Rank, float> float_output(std::vector(output_size, NAN), p, tokens, p.heads, value_width);
  const Output output = p.float_output ? float_output.template as<Output, float>()
                                       : narrow_output.template as_16_bits<Output>(p.is_float16);
  std::array<std::int64_t, Rank - 1> rows;
  std::copy_n(output.extents().begin(), Rank - 1, rows.begin());
  const GuardedTensor<Exec, float, Rank - 1> lse(std::vector(inputs.q.size() / p.width, NAN), rows, p.spacing);
  GuardedArguments<Exec> stage(p.spacing);
  const auto sink = stage(downcast<float>(p.sink));
  const auto status = stage.output(99, p.bad_length != 0 ? p.sequences() : 0);

  Context<Exec> ctx;
  const int longest = *std::max_element(p.keys.begin(), p.keys.end());
  const GuardedMask<Exec> mask(ctx, p.mask, {p.sequences(), p.heads, p.ragged ? longest : tokens, longest}, p.spacing);
  MaskedAttentionOptions<Exec, Rank> options{
      .scale = p.scale, .attn_sink = sink, .lse = lse, .num_partitions = p.partitions, .path = path, .status = status};
  const auto call = [&](const auto&... offsets) {
    const std::array given{q.template as_16_bits<Input>(p.is_float16), k.template as_16_bits<Input>(p.is_float16),
                           v.template as_16_bits<Input>(p.is_float16)};
    const auto plan = plan_masked_attention(ctx, given[0], given[1], given[2], offsets..., mask.mask, options);
    note_target(std::string(Exec::name()) + ", " + name(plan.path));
    const std::size_t reserved = poison_workspace(ctx, plan.workspace_bytes);
    masked_attention(ctx, given[0], given[1], given[2], offsets..., mask.mask, output, options);
    ctx.check();
    CHECK(ctx.workspace_bytes() == reserved);
  };
  Ints lengths = p.keys;
  lengths.back() += p.bad_length;
  if constexpr (Rank == 3) {
    call(RaggedOffsets<Exec>{stage(make_offsets(p.queries, 3)), stage(make_offsets(lengths, 100000))});
  } else {
    if (lengths != Ints(p.sequences(), p.batch_keys())) options.key_lengths = stage(lengths);
    call();
  }
  if (p.bad_length != 0) {
    Ints faults(p.sequences());
    faults.back() = static_cast<int>(p.ragged ? Fault::bad_offsets : Fault::index_out_of_range);
    CHECK(status.read() == faults);
  }
  outcomes.push_back(
      {std::string(Exec::name()) + ", " + name(path),
       {p.float_output ? upcast(float_output.read()) : inputs.decode(narrow_output.read()), upcast(lse.read())}});
}

bool is_sm90_supported(const MaskedProblem& p) {
  const bool aligned = (p.width | p.get_value_width()) % 8 == 0 && p.spacing.keeps_alignment(8);
  return aligned && p.scale.value_or(1) > 0 && p.batch_keys() > 0;
}

}  // namespace

std::vector<MaskedOutcome> run_everywhere(const MaskedProblem& problem, const MaskedInputs& inputs) {
  EncodedInputs encoded{problem.is_float16 ? oracle::f16 : oracle::bf16, {}, {}, {}};
  encoded = {encoded.format, encoded.encode(inputs.q), encoded.encode(inputs.k), encoded.encode(inputs.v)};
  std::vector<MaskedOutcome> outcomes;
  const auto run_on = [&]<class Exec>(const Exec& /*space*/) {
    const auto run_form = problem.ragged ? run<Exec, 3> : run<Exec, 4>;
    run_form(problem, encoded, Path::portable, outcomes);
    if (!Context<Exec>().supports(Path::hopper)) return;
    run_form(problem, encoded, is_sm90_supported(problem) ? Path::hopper : Path::automatic, outcomes);
  };
  on_each_space(run_on);
  return outcomes;
}

}  // namespace winnow::test
