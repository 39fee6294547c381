#include "kernels/product.hpp"

#include <algorithm>

#include "skerry/tensor.hpp"

namespace skerry {
namespace {

// Without them, LibTorch's bf16 products are slower than float32 ones. On AMD's, cpu::gemm() uses them
// itself.
bool has_bf16_instructions() {
#ifdef __x86_64__
  static const bool has_them =
      at::hasMKLDNN() && __builtin_cpu_supports("avx512bf16") != 0 && __builtin_cpu_is("amd") == 0;
  return has_them;
#else
  return false;
#endif
}

Tensor tensor_of(const cpu::Matrix& matrix, int64_t rows, int64_t columns) {
  return at::from_blob(const_cast<float*>(matrix.data), {rows, columns},
                       {matrix.row_stride, matrix.column_stride});
}

}  // namespace

void multiply_with_libtorch(const cpu::Product& p) {
  const Tensor product = tensor_of(p.a, p.rows, p.depth)
                             .to(at::kBFloat16)
                             .mm(tensor_of(p.b, p.depth, p.columns).to(at::kBFloat16));
  Tensor out = tensor_of(p.out.matrix(), p.rows, p.columns);
  if (p.start.data == nullptr) {
    out.copy_(product);
  } else {
    at::add_out(out, tensor_of(p.start, p.rows, p.columns), product);
  }
}

void multiply(const cpu::Product& product) {
  constexpr int64_t least_side = 256;  // or converting the operands takes longer than the instructions save
  if (product.in_bf16 && has_bf16_instructions() &&
      std::min({product.rows, product.columns, product.depth}) >= least_side) {
    multiply_with_libtorch(product);
  } else {
    cpu::gemm(product);
  }
}

}  // namespace skerry
