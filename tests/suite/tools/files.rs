//! `view_file`, `write_to_file` and `replace_file_content`.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};
use touba_tests::{Project, Run, on_main_hosts, project};

fn replace(p: &Project, path: &str, old: &str, new: &str) -> Run {
    p.tool("replace_file_content", json!({"path": path, "old_text": old, "new_text": new}))
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_file_is_viewed_by_ranges_and_pages_that_add_up_to_it() {
    let p = project();
    p.configure(json!({"sandbox": {"max_output_bytes": 100}}));
    let text: String = (1..=60).map(|n| format!("line {n} 😀\r\n")).chain(["last".into()]).collect();
    p.write("plain", &text);
    p.write("marked", format!("\u{feff}{text}"));
    p.write("wide", utf16(&format!("\u{feff}{text}")));
    for path in ["plain", "marked", "wide"] {
        let (mut whole, mut next) = (String::new(), json!(1));
        for _ in 0..20 {
            let page = p.tool("view_file", json!({"path": path, "start_line": next})).value();
            next = page["next_line"].clone();
            assert!(page["content"].as_str().unwrap().len() <= 100 && page["truncated"] != next.is_null());
            whole += page["content"].as_str().unwrap();
            if next.is_null() {
                break;
            }
        }
        assert_eq!(whole, text);
    }
    let view = |input: Value| p.tool("view_file", input);
    assert_eq!(
        view(json!({"path": p.text("plain"), "start_line": 2, "end_line": 3})).value(),
        json!({"content": "line 2 😀\r\nline 3 😀\r\n", "truncated": false, "next_line": 4})
    );
    view(json!({"path": "plain", "start_line": 62})).problem("ToolInputInvalid", &["has 61 lines"]);
    view(json!({"path": "plain", "start_line": 0})).problem("ToolInputInvalid", &["from 1"]);
    view(json!({"path": "plain", "start_line": "1"})).problem("ToolInputInvalid", &["`start_line`"]);
    view(json!({"file": "plain"})).problem("ToolInputInvalid", &["`file`", "`path`"]);

    p.write("long", format!("{}\nshort\n", "€".repeat(50_000)));
    assert_eq!(
        view(json!({"path": "long"})).value(),
        json!({"content": "€".repeat(33), "truncated": true, "next_line": 2, "cut_line": 1})
    );
    p.write("empty", "");
    assert_eq!(view(json!({"path": "empty"})).value(), json!({"content": "", "truncated": false, "next_line": null}));
    p.write("picture", b"\x89PNG\r\n\x1a\n\0\0\0");
    view(json!({"path": "picture"})).problem("FileBinary", &["binary file of 11 bytes"]);
    p.sh("mkfifo pipe").succeeded();
    view(json!({"path": "pipe"})).problem("FileUnusable", &["not a regular file"]);
    view(json!({"path": "."})).problem("FileUnusable", &["is a directory"]);
    view(json!({"path": "absent"})).problem("FileNotFound", &[]);
}

#[test]
fn a_page_of_a_gigabyte_takes_flat_memory() {
    let p = project();
    p.write("huge", "first\n".repeat(2000));
    let mut file = fs::File::options().append(true).open(p.path("huge")).unwrap();
    file.set_len(1 << 30).and_then(|()| file.write_all(b"\nlast\n")).unwrap();
    let view = |line: u32| {
        let input = json!({"path": "huge", "start_line": line});
        p.sh(&format!("ulimit -d 32768; touba tool view_file --input '{input}'")).value()
    };
    assert_eq!(view(2002)["content"], "last\n");
    assert_eq!(view(2000), json!({"content": "first\n", "truncated": true, "next_line": 2001}));
    replace(&p, "huge", "last", "x").problem("FileTooLarge", &["16 MiB"]);
}

#[test]
fn a_write_makes_parents_and_overwrites_only_when_asked() {
    on_main_hosts(|p| {
        let write = |input: Value| p.tool("write_to_file", input);
        write(json!({"path": "a/b/c", "content": "é"})).problem("FileNotFound", &["a/b", "create_parents"]);
        assert!(!p.exists("a"));
        assert_eq!(write(json!({"path": "a/b/c", "content": "é", "create_parents": true})).value()["bytes"], 2);
        write(json!({"path": "a/b/c", "content": "x"})).problem("FileExists", &["overwrite"]);
        write(json!({"path": "a", "content": "x", "overwrite": true})).problem("FileUnusable", &["directory"]);
        p.sh("touch a/usual").succeeded();
        assert!(p.read("a/b/c") == "é" && p.mode("a/b/c") == p.mode("a/usual"));

        p.script("run", "\u{feff}old\r\n");
        p.link("alias", "run");
        write(json!({"path": "alias", "content": "one\ntwo\n", "overwrite": true})).value();
        assert!(p.read("run") == "\u{feff}one\r\ntwo\r\n" && p.mode("run") == 0o755 && p.path("alias").is_symlink());
        assert_eq!(p.listing(".").len(), 6);
    });
}

#[test]
fn an_edit_keeps_every_other_byte_with_the_mode_and_the_owner() {
    on_main_hosts(|p| {
        let wide = |text: &str| utf16(&format!("\u{feff}{text}"));
        let cases: [(&[u8], _, _, &[u8], _); 7] = [
            (b"a\r\ncaf\xe9\r\nb\r\n", "b", "$& \\1 $0", b"a\r\ncaf\xe9\r\n$& \\1 $0\r\n", 3),
            (b"a\r\nb\r\nc", "a\nb", "x\ny\nb", b"x\r\ny\r\nb\r\nc", 1),
            (b"a\r\nb\nc\r\n", "a\r\nb\r\nc", "a\nb\nd", b"a\r\nb\nd\r\n", 1),
            (b"caf\xe9\n", "café", "thé", b"th\xe9\n", 1),
            (b"\xc3\xa9 \xe9 a\n", "é é a", "é é €", b"\xc3\xa9 \xe9 \xe2\x82\xac\n", 1),
            (b"\xef\xbb\xbfa\nb\n", "a\n", "", b"\xef\xbb\xbfb\n", 1),
            (&wide("😀\r\nb\r\n"), "b", "c\nd", &wide("😀\r\nc\r\nd\r\n"), 2),
        ];
        for (before, old, new, after, line) in cases {
            p.script("file", before);
            assert_eq!(replace(p, "file", old, new).value()["line"], line);
            assert!(fs::read(p.path("file")).unwrap() == after && p.mode("file") == 0o755, "{old:?}");
        }
        p.write("file", b"caf\xe9\n");
        assert_eq!(p.tool("view_file", json!({"path": "file"})).value()["content"], "café\n");
        replace(p, "file", "caf", "€").problem("TextUnencodable", &["Latin-1", "€"]);

        let python = |code: &str| p.bare("python3", &["-c", &format!("import os; {code}")]);
        let has_attributes = python("os.setxattr('file', 'user.note', b'kept')").status == 0;
        if p.host.uid == 0 {
            std::os::unix::fs::chown(p.path("file"), Some(1234), Some(1234)).unwrap();
        }
        let owner = || p.path("file").metadata().map(|stat| (stat.uid(), stat.gid())).unwrap();
        let before = owner();
        replace(p, "file", "caf", "th").value();
        assert!(owner() == before && (python("os.getxattr('file', 'user.note')").status == 0) == has_attributes);
    });
}

#[test]
fn an_edit_needs_exactly_one_match_and_a_file_that_may_be_written() {
    let p = project();
    p.write("file", "x = 1\n  y\nx = 1\naaa\n");
    replace(&p, "file", "x = 1", "").problem("TextAmbiguous", &["2 matches", "lines 1, 3"]);
    replace(&p, "file", "aa", "").problem("TextAmbiguous", &["2 matches", "lines 4, 4"]);
    replace(&p, "file", "\ty", "").problem("TextNotFound", &["0 matches", "line 2"]);
    replace(&p, "file", "", "z").problem("ToolInputInvalid", &["empty"]);
    replace(&p, "absent", "a", "b").problem("FileNotFound", &[]);
    p.sh("chmod 444 file").succeeded();
    replace(&p, "file", "y", "z").problem("FileUnusable", &["permission denied"]);
    assert_eq!(p.read("file"), "x = 1\n  y\nx = 1\naaa\n");
    assert_eq!(p.review(&["history", "list"]).json()["history"], json!([]));
}

#[test]
fn no_concurrent_edit_is_lost() {
    let p = project();
    p.write("file", (0..40).map(|n| format!("<{n}>\n")).collect::<String>());
    let mut servers = [p.mcp(&[]), p.mcp(&[])];
    let edit = |n: usize| json!({"path": "file", "old_text": format!("<{n}>"), "new_text": format!("[{n}]")});
    let ids: Vec<_> = (0..40).map(|n| servers[n % 2].send_tool("replace_file_content", edit(n))).collect();
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(servers[n % 2].tool_answer(*id).unwrap()["line"], n + 1);
    }
    assert_eq!(p.read("file"), (0..40).map(|n| format!("[{n}]\n")).collect::<String>());

    // What another program is about to write through its descriptor would go to the replaced file.
    p.write("log", "<0>\n");
    let mut writer = fs::File::options().append(true).open(p.path("log")).unwrap();
    replace(&p, "log", "<0>", "[0]").problem("FileBusy", &["open for writing"]);
    let id = servers[0].send_tool("replace_file_content", json!({"path": "log", "old_text": "<0>", "new_text": "[0]"}));
    for _ in 0..10 {
        writer.write_all(b"more\n").unwrap();
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    drop(writer);
    servers[0].tool_answer(id).unwrap();
    assert_eq!(p.read("log"), format!("[0]\n{}", "more\n".repeat(10)));
}
