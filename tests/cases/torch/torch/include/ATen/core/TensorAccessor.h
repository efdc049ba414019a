#pragma once
namespace at {
template <class T, unsigned long N, class Index> struct AccessorBase {
  T* data_;
  Index sizes_[N], strides_[N];
};
template <class T, unsigned long N, class Index>
struct GenericPackedTensorAccessor : AccessorBase<T, N, Index> {
  __device__ Index size(int axis) const { return this->sizes_[axis]; }
  struct Row {
    T* data;
    Index stride;
    __device__ T& operator[](Index column) const { return data[column * stride]; }
  };
  __device__ Row operator[](Index row) const {
    return {this->data_ + row * this->strides_[0], this->strides_[N - 1]};
  }
};
template <class T, unsigned long N> using PackedTensorAccessor32 = GenericPackedTensorAccessor<T, N, int>;
}
