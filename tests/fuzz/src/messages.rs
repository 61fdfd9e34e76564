//! What passes between programs: plans, reports and JSON-RPC.

use std::io::Write;

use serde_json::Value;
use touba_protocol::{DescriptorName, LauncherCommand, LauncherReport, Plan, ProcessStatus, codec};

use crate::{framing, mcp_stdio};

/// An input has no header, which names the release.
fn with_header(body: &[u8]) -> Vec<u8> {
    [&codec::encode(&()), body].concat()
}

pub fn plan(body: &[u8]) -> bool {
    let bytes = with_header(body);
    let Ok(plan) = codec::decode::<Plan>(&bytes) else { return false };
    assert_eq!(codec::decode(&codec::encode(&plan)), Ok(plan));
    assert!(codec::decode::<Plan>(&bytes[..bytes.len() - 1]).is_err());
    assert_eq!(codec::decode::<Plan>(&[&bytes[..], &[0]].concat()), Err(codec::DecodeError::TrailingBytes));
    true
}

/// Also a command, and a runner's description of a failure, from which a report is made.
pub fn report(body: &[u8]) -> bool {
    let bytes = with_header(body);
    let report = codec::decode::<(LauncherReport, Vec<DescriptorName>)>(&bytes)
        .inspect(|report| assert_eq!(codec::decode(&codec::encode(report)), Ok(report.clone())));
    let _ = codec::decode::<(LauncherCommand, Vec<DescriptorName>)>(&bytes)
        .inspect(|command| assert_eq!(codec::decode(&codec::encode(command)), Ok(command.clone())));

    let ((reader, mut writer), inventory) = (std::io::pipe().unwrap(), [c"/a.py".into(), c"/b.py".into()]);
    writer.write_all(&body[..body.len().min(4096)]).unwrap();
    drop(writer);
    let (status, fault) = touba_protocol::fault::read_from(&reader.into(), ProcessStatus::Exited(1), &inventory);
    assert!(
        status == ProcessStatus::Exited(1)
            && fault.and_then(|fault| fault.position).is_none_or(|position| position.file < 2)
    );
    report.is_ok() || fault.is_some()
}

/// Both servers make one thing of each line that is not blank, and the answer to a flawed one is a line of JSON.
pub fn framing(input: &[u8]) -> bool {
    let lines = input.split(|byte| *byte == b'\n');
    let count =
        lines.filter(|line| !line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii().is_empty()).count();

    let (sender, messages) = tokio::sync::mpsc::channel(count + 1);
    mcp_stdio::read_lines(input, &sender).unwrap();
    assert_eq!(messages.len(), count);

    let ((sender, mut requests), mut is_accepted) = (tokio::sync::mpsc::channel(count + 1), false);
    framing::read_requests(input, &sender).unwrap();
    assert_eq!(requests.len(), count);
    while let Ok(request) = requests.try_recv() {
        is_accepted |= request.is_ok();
        let (id, result) = request.map_or_else(|(id, error)| (id, Err(error)), |request| (request.id, Ok("1".into())));
        let response = framing::response(id.as_deref(), result);
        assert_eq!(response.find(['\n', '\r']), Some(response.len() - 1));
        assert_eq!(serde_json::from_str::<Value>(&response).expect(&response)["jsonrpc"], "2.0");
    }
    is_accepted
}
