// Sparse tensors packed as rows of three elements (indices, values and shape), each a serialized
// tensor or a variant. That is how they pass through tf.map_fn and tf.data's batches.

#include <algorithm>

#include "formats/proto/example.h"
#include "kernels/arrays/sparse.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

using kernels::Sparse;

struct TensorObject : Object {
  Tensor tensor;
};

void pack(const Tensors& parts, const Tensor& packed, int64_t row) {
  for (int64_t k = 0; k < 3; ++k) {
    if (packed.dtype() == DType::String) {
      packed.data<std::string>()[3 * row + k] = formats::serialize_tensor(parts[k]);
    } else {
      const auto object = std::make_shared<TensorObject>();
      object->tensor = parts[k].clone();
      objects_of(packed)[3 * row + k] = object;
    }
  }
}

Sparse unpack(const Tensor& packed, int64_t row) {
  const auto part = [&](int64_t k) {
    if (packed.dtype() == DType::String) {
      return formats::parse_tensor(packed.data<std::string>()[3 * row + k]);
    }
    const auto* held = dynamic_cast<const TensorObject*>(objects_of(packed)[3 * row + k].get());
    if (held == nullptr) fail("the variant does not hold a part of a sparse tensor");
    return held->tensor;
  };
  return {part(0), part(1), part(2)};
}

Value serialize(const Op& op) {
  return call_for(op, op.inputs(0, 3), {op.attr_dtype("out_type", DType::String), {3}},
                  [](Inputs in, Outputs out, Workers&) {
                    const Sparse checked(in[0], in[1], in[2]);
                    pack({checked.indices.matrix(), checked.values, in[2]}, out[0], 0);
                  });
}

Values serialize_rows(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, DType dtype) {
    const Sparse sparse(in[0], in[1], in[2]);
    require(sparse.shape.size() > 1, "a batch must have rank 2 or more, but has shape {}",
            sparse.shape);
    sparse.indices.check_inside(sparse.shape);
    kernels::require_room(sparse.shape[0], 1024);
    std::vector<kernels::Entries> rows(sparse.shape[0]);
    for (int64_t i = 0; i < sparse.indices.size(); ++i) {
      rows[sparse.indices[i][0]].add(sparse.indices[i].subspan(1), i);
    }
    const Shape shape(sparse.shape.begin() + 1, sparse.shape.end());
    const Tensor packed = Tensor::empty(dtype, {sparse.shape[0], 3});
    workers.parallel_for(std::ssize(rows), 2000, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        pack(rows[row].to_sparse(sparse.values, shape, workers), packed, row);
    });
    return Tensors{packed};
  };
  const DType dtype = op.attr_dtype("out_type", DType::String);
  return call_dynamic(op, op.inputs(0, 3), {{dtype, {Found{0}, 3}}}, run, dtype);
}

// The leading axes of `packed` become those of the result, whose other extents are the largest.
Tensors stack_rows(const Tensor& packed, DType dtype) {
  require(packed.size() > 0 && packed.dim(-1) == 3, "expected rows of 3 parts, got shape {}",
          packed.shape());
  const Shape batch = subshape(packed.shape(), 0, packed.rank() - 1);
  const Shape strides = strides_of(batch);
  Shape shape = unpack(packed, 0).shape;
  Shape indices;
  Tensors values;
  for (int64_t row = 0; row < packed.size() / 3; ++row) {
    const Sparse part = unpack(packed, row);
    require(part.values.dtype() == dtype && part.shape.size() == shape.size(),
            "expected {} of rank {}, got {} of shape {}", dtype, shape.size(), part.values.dtype(),
            part.shape);
    for (size_t k = 0; k < shape.size(); ++k) shape[k] = std::max(shape[k], part.shape[k]);
    for (int64_t i = 0; i < part.indices.size(); ++i) {
      for (size_t k = 0; k < batch.size(); ++k) indices.push_back(row / strides[k] % batch[k]);
      indices = joined(std::move(indices), part.indices[i]);
    }
    values.push_back(part.values);
  }
  shape = joined(batch, shape);
  const Tensor all = kernels::join_rows(values);
  return {Tensor::of(indices, {all.size(), std::ssize(shape)}), all, Tensor::of(shape)};
}

// The packed tensors decide the number of columns of the indices, which later ops take as a rank.
Values deserialize(const Op& op) {
  return op.between_stages({op[0]}, [dtype = op.attr_dtype("dtype")](Inputs in, Workers&) {
    return stack_rows(in[0], dtype);
  });
}

}  // namespace

void add_sparse_serialization(OpTable& table) {
  table.add("SerializeSparse", serialize);
  table.add("SerializeManySparse", serialize_rows);
  for (const char* name : {"DeserializeSparse", "DeserializeManySparse"}) {
    table.add(name, deserialize).outputs({{"sparse_indices"}, {"sparse_values"}, {"sparse_shape"}});
  }
}

}  // namespace headrace::lower
