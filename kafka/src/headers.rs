//! Reads a message's headers. The library's own accessors panic on any header whose name is not UTF-8.

use std::ffi::CStr;

use rdkafka::bindings::{rd_kafka_header_get_all, rd_kafka_message_headers};
use rdkafka::message::BorrowedMessage;

/// Each header's name and value.
#[inline]
pub fn headers_of<'a>(
    message: &'a BorrowedMessage<'_>,
) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
    let mut headers = std::ptr::null_mut();
    // SAFETY: the message is alive. It is asked once, since one without headers is parsed anew each time.
    let has_headers = unsafe { rd_kafka_message_headers(message.ptr(), &mut headers) } as i32 == 0;
    (0..).map_while(move |index| {
        let mut name = std::ptr::null();
        let mut value = std::ptr::null();
        let mut length = 0;
        // SAFETY: the headers, their names and their values belong to the message, and last as long as it does.
        unsafe {
            if !has_headers
                || rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut length) as i32 != 0
            {
                return None;
            }
            Some((
                CStr::from_ptr(name).to_bytes(),
                (!value.is_null()).then(|| std::slice::from_raw_parts(value.cast(), length)),
            ))
        }
    })
}
