use sha2::{Digest, Sha256};
use stint_wire::frame::Frame;
use stint_wire::guest::FileOperation::*;
use stint_wire::guest::{ErrorCode, FileOperation, Reply, Request, User};

use crate::harness::{Call, Guest, code, eventually};

fn file(guest: &Guest, operation: FileOperation) -> Call {
    guest.call(Request::File { user: User::Sandbox, operation })
}

fn write(guest: &Guest, path: &str, content: &[u8]) -> Reply {
    file(guest, Write { path: path.into(), mode: None }).with_body(content).reply()
}

fn download(guest: &Guest, operation: FileOperation) -> Vec<u8> {
    let mut call = file(guest, operation);
    assert!(matches!(call.reply(), Reply::Content { .. }));
    call.body()
}

fn read(guest: &Guest, path: &str) -> Vec<u8> {
    download(guest, Read { path: path.into() })
}

#[test]
fn content_round_trips_and_links_and_modes_are_kept() {
    let guest = Guest::boot();
    for size in [0, 200_000, 3_000_000] {
        let content: Vec<u8> = (0..251).cycle().take(size).collect();
        assert_eq!(write(&guest, "/workspace/a/b", &content), Reply::Done);
        assert!(read(&guest, "/workspace/a/b") == content);
    }
    guest.sh("chmod 750 a/b; ln -s a/b link");
    assert_eq!(write(&guest, "/workspace/link", b"new"), Reply::Done);
    assert_eq!(guest.sh("readlink link; stat -c '%a %U' a/b; cat a/b"), "a/b\n750 runtime\nnew");
}

#[test]
fn a_write_that_fails_says_why_and_leaves_nothing() {
    let guest = Guest::boot();
    guest.sh("mkfifo fifo; echo old >kept");
    assert_eq!(code(write(&guest, "/etc/new", b"x")), ErrorCode::PermissionDenied);
    assert_eq!(code(write(&guest, "relative", b"x")), ErrorCode::InvalidPath);
    assert_eq!(code(write(&guest, "/workspace", b"x")), ErrorCode::IsADirectory);
    assert_eq!(code(write(&guest, "/workspace/kept/x", b"x")), ErrorCode::NotADirectory);
    assert_eq!(code(write(&guest, "/workspace/fifo", b"x")), ErrorCode::NotARegularFile);
    assert_eq!(
        code(file(&guest, Read { path: "/workspace/fifo".into() }).reply()),
        ErrorCode::NotARegularFile
    );
    assert_eq!(code(write(&guest, "/workspace/kept", &vec![0; 40 << 20])), ErrorCode::NoSpace);

    let mut cut_short = file(&guest, Write { path: "/workspace/kept".into(), mode: None });
    cut_short.send(Frame::Data(b"half".to_vec()));
    eventually(|| guest.sh("ls -A").contains(".tmp"));
    drop(cut_short);
    eventually(|| guest.sh("ls -A; cat kept") == "fifo\nkept\nold\n");
}

#[test]
fn trees_are_listed_renamed_and_removed() {
    let guest = Guest::boot();
    guest.sh("mkdir -p d/e; touch a.py b.rs .hidden d/c.py d/e/f.py $'\\xff'; ln -s d link");
    let list = |glob: Option<&str>, hidden, limit| {
        let operation =
            List { path: "/workspace".into(), depth: None, glob: glob.map(Into::into), hidden, limit };
        let Reply::Entries(entries) = file(&guest, operation).reply() else { panic!("no entries") };
        entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(list(None, false, 99), "a.py b.rs d link \u{fffd}");
    assert_eq!(list(None, true, 2), ".hidden a.py");
    assert_eq!(list(Some("**/*.py"), true, 99), "a.py c.py f.py");
    assert_eq!(list(Some("{d/*.py,?.rs}"), true, 99), "b.rs c.py");

    let rename = |overwrite| {
        file(&guest, Rename { from: "/workspace/a.py".into(), to: "/workspace/b.rs".into(), overwrite })
    };
    assert_eq!(code(rename(false).reply()), ErrorCode::AlreadyExists);
    assert_eq!(rename(true).reply(), Reply::Done);
    assert_eq!(file(&guest, Stat { path: "/workspace/a.py".into() }).reply(), Reply::Entry(None));
    let remove = |path: &str, recursive| file(&guest, Remove { path: path.into(), recursive }).reply();
    assert_eq!(remove("/workspace/link/", true), Reply::Removed(true));
    assert_eq!(code(remove("/workspace/d", false)), ErrorCode::DirectoryNotEmpty);
    assert_eq!(remove("/workspace/d", true), Reply::Removed(true));
    assert_eq!(remove("/workspace/d", true), Reply::Removed(false));
}

#[test]
fn an_upload_takes_chunks_in_any_order_and_checks_them() {
    let guest = Guest::boot_after(
        "mkdir -p var/lib/stint-guest/uploads/earlier-boot; mkdir other; mount -t tmpfs t other",
    );
    eventually(|| guest.sh("ls /var/lib/stint-guest/uploads").is_empty());
    for (id, path) in [("same-disk", "/workspace/up"), ("other-disk", "/other/up")] {
        let sha256 = format!("{:x}", Sha256::digest(b"abcdef"));
        let begin = BeginUpload { upload: id.into(), path: path.into(), size: 6, sha256, mode: Some(0o755) };
        let chunk = |offset, bytes: &[u8]| {
            file(&guest, UploadChunk { upload: id.into(), offset }).with_body(bytes).reply()
        };
        let commit = || file(&guest, CommitUpload { upload: id.into() }).reply();
        assert_eq!(code(commit()), ErrorCode::TransferNotFound);
        assert_eq!(file(&guest, begin.clone()).reply(), Reply::Done);
        assert_eq!(chunk(3, b"def"), Reply::Done);
        assert_eq!(file(&guest, begin).reply(), Reply::Done);
        assert_eq!(code(chunk(4, b"efg")), ErrorCode::SizeExceeded);
        assert_eq!(code(commit()), ErrorCode::UploadIncomplete);
        assert_eq!(chunk(0, b"xyz"), Reply::Done);
        assert_eq!(code(commit()), ErrorCode::ChecksumMismatch);
        for reply in [chunk(0, b"abc"), commit(), commit(), chunk(0, b"xyz")] {
            assert_eq!(reply, Reply::Done);
        }
        assert_eq!(guest.sh(&format!("stat -c %a {path}; cat {path}")), "755\nabcdef");
    }
}

#[test]
fn a_tree_survives_packing_and_an_archive_upload() {
    let guest = Guest::boot();
    let long = "n".repeat(150);
    guest.sh(&format!(
        "mkdir -p in/{{ro,skip}}; cd in; seq 9999 >ro/{long}; ln -s ro/{long} link; chmod 555 ro; mkfifo f"
    ));
    let archive =
        download(&guest, Pack { path: "/workspace/in".into(), gzip: true, exclude: vec!["./skip".into()] });
    let upload = || "archive".to_owned();
    assert_eq!(
        file(&guest, BeginArchiveUpload { upload: upload(), path: "/workspace/out".into() }).reply(),
        Reply::Done
    );
    let part = |from: usize, to| {
        file(&guest, UploadChunk { upload: upload(), offset: from as u64 })
            .with_body(&archive[from..to])
            .reply()
    };
    assert_eq!(code(part(9, 20)), ErrorCode::OffsetMismatch);
    for reply in [
        part(0, 9),
        part(0, 9),
        part(9, archive.len()),
        file(&guest, CommitUpload { upload: upload() }).reply(),
    ] {
        assert_eq!(reply, Reply::Done);
    }
    assert_eq!(guest.sh("rm -r in/skip in/f; diff -r --no-dereference in out; stat -c %a out/ro"), "555\n");
    let cut_short = file(&guest, Unpack { path: "/workspace/cut".into() })
        .with_body(&archive[..archive.len() - 4])
        .reply();
    assert_eq!(code(cut_short), ErrorCode::InvalidArchive);
}

#[test]
fn an_archive_cannot_reach_outside_its_directory() {
    let guest = Guest::boot();
    guest.sh("mkdir canary; echo safe >canary/f; echo evil >f; ln f hard; ln -s ../canary link");
    let unpack = |arguments: &str| {
        guest.sh(&format!("tar -P --format=pax -cf a.tar {arguments}"));
        file(&guest, Unpack { path: "/workspace/out".into() })
            .with_body(&read(&guest, "/workspace/a.tar"))
            .reply()
    };
    assert_eq!(unpack("f hard link"), Reply::Done);
    assert_eq!(guest.sh("stat -c %h out/hard"), "2\n");
    for escape in ["s,^f,../canary/f,", "s,^f,link/f,", "s,^f,../canary/f,RSh", "s,^f,link/f,RSh"] {
        assert_eq!(
            code(unpack(&format!("--transform {escape} f hard"))),
            ErrorCode::InvalidArchive,
            "{escape}"
        );
    }
    assert_eq!(guest.sh("stat -c %h canary/f; cat canary/f"), "1\nsafe\n");
}
