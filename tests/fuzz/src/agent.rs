//! What the agent of a lasting sandbox sends, with what the interpreter says inside it.
//!
//! In an input, a frame's id chooses the request that it replies to.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use touba_frames::interpreter::{Message, Reader, bundle};
use touba_frames::{Broken, Entry, FileRange, Frame, Polled, Request};

fn request_with(id: u64) -> Option<Request> {
    match id {
        0 => Some(Request::Poll(0)),
        1 => Some(Request::Stat(String::new())),
        2 => Some(Request::Read(FileRange { path: String::new(), offset: 0, length: 16 })),
        _ => None,
    }
}

/// No frame is larger than its request allows, and whatever is passed on to a client is JSON that any can decode.
pub fn check(mut input: &[u8]) -> bool {
    let mut reader = Reader::new(1 << 10);
    while !input.is_empty() {
        let read = pin!(Frame::read(&mut input, |id| request_with(id).map(|request| request.room_for_reply())));
        let Poll::Ready(frame) = read.poll(&mut Context::from_waker(Waker::noop())) else { panic!("it waits") };
        if frame.and_then(|frame| check_frame(&frame, &mut reader)).is_err() {
            return false;
        }
    }
    true
}

fn check_frame(frame: &Frame, reader: &mut Reader) -> Result<(), Broken> {
    let request = request_with(frame.id).expect("a frame that nobody asked for was read");
    assert!(frame.size() <= request.room_for_reply());
    let polled: Polled = match request {
        Request::Stat(_) => return frame.reply::<Entry>().map(drop),
        Request::Read(_) => return frame.reply::<u64>().map(drop),
        _ => frame.reply()?.map_err(|_| Broken::Unexpected)?,
    };
    let output = polled.split(&frame.data)?;
    assert_eq!([output.channel, output.stdout, output.stderr].concat(), frame.data);
    reader.push(output.channel);
    while let Some(message) = reader.next_message()? {
        let passed_on = match message {
            Message::Display(forms) => serde_json::to_string(&bundle(forms).into_values().collect::<Vec<_>>()).unwrap(),
            Message::Call(call) if call.is_sound() => call.args.get().into(),
            Message::Call(_) | Message::Ready | Message::Done(_) => continue,
        };
        assert!(serde_json::from_str::<Vec<&serde_json::value::RawValue>>(&passed_on).is_ok(), "{passed_on}");
    }
    Ok(())
}
