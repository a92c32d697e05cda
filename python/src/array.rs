//! Borrows a NumPy array's memory through the buffer protocol.

use std::sync::Arc;

use corral_api::Encoding;
use corral_api::borrowed::BorrowedArray;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Holds the buffer, which prevents the array from being freed or resized.
struct ArrayMemory {
    buffer: PyUntypedBuffer,
    /// From the start of the first element to the end of the last.
    size_bytes: usize,
}

#[allow(unsafe_code)]
impl AsRef<[u8]> for ArrayMemory {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the buffer starts at the array's first element and no stride is negative, so
        // `size_bytes` bytes from there lie in one allocation. As with any NumPy function that
        // releases the GIL, the caller must not write to the array during the call.
        unsafe { std::slice::from_raw_parts(self.buffer.buf_ptr().cast(), self.size_bytes) }
    }
}

fn build_error(problem: String) -> PyErr {
    PyValueError::new_err(format!(
        "the array has {problem}\n  help: give a 2-D array of real numbers"
    ))
}

/// Returns the encoding of the NumPy type in the attribute `dtype`.
pub fn parse_encoding(array: &Bound<PyAny>) -> PyResult<Encoding> {
    let dtype: String = array.getattr("dtype")?.getattr("str")?.extract()?;
    dtype
        .parse()
        .map_err(|_| build_error(format!("values of type {dtype}")))
}

/// Borrows a 2-D `array`. It is copied only if neither axis is contiguous.
pub fn borrow_array(array: &Bound<PyAny>) -> PyResult<BorrowedArray> {
    let encoding = parse_encoding(array)?;
    let element_bytes = encoding.dtype.size_bytes();
    let buffer = PyUntypedBuffer::get(array)?;
    if buffer.item_size() != element_bytes {
        return Err(build_error(format!(
            "{}-byte values of type {encoding}",
            buffer.item_size()
        )));
    }
    let &[row_count @ (1..), column_count @ (1..)] = buffer.shape() else {
        return Err(build_error(format!("the shape {:?}", buffer.shape())));
    };

    let row_stride = buffer.strides()[0];
    let column_stride = buffer.strides()[1];
    let is_contiguous_axis = |stride: isize, length: usize, other_stride: isize| {
        stride == element_bytes as isize && other_stride >= (length * element_bytes) as isize
    };
    let strides = if buffer.is_c_contiguous() {
        // NumPy may report any stride for an axis of length 1.
        [column_count * element_bytes, element_bytes]
    } else if is_contiguous_axis(column_stride, column_count, row_stride)
        || is_contiguous_axis(row_stride, row_count, column_stride)
    {
        [row_stride as usize, column_stride as usize]
    } else {
        return borrow_array(&array.call_method0("copy")?);
    };
    let size_bytes = (row_count - 1) * strides[0] + (column_count - 1) * strides[1] + element_bytes;
    Ok(BorrowedArray {
        memory: Arc::new(ArrayMemory { buffer, size_bytes }),
        encoding,
        shape: [row_count, column_count],
        strides,
        labels: None,
    })
}
