//! The recipes of the built-in images.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sha2::{Digest, Sha256};

use crate::progress::Progress;
use crate::{ImageError, MKFS_EXT4, Tool, ToolError, at, mirror};

const MMDEBSTRAP: Tool = Tool { program: "mmdebstrap", package: "mmdebstrap" };
const UNSHARE: Tool = Tool { program: "unshare", package: "util-linux" };
const SETPRIV: Tool = Tool { program: "setpriv", package: "util-linux" };
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

const SUITE: &str = "bookworm";
const OPTIONS: [&str; 8] = [
    "--mode=root",
    "--variant=apt",
    "--include=bash,ca-certificates,coreutils,curl,findutils,git,netbase,passwd,procps,python-is-python3,\
     python3,python3-pip,python3-venv,sudo,tar,util-linux",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-include=/usr/share/doc/*/copyright",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*/LC_MESSAGES/*",
    r#"--customize-hook=chroot "$1" sh -c "$STINT_CUSTOMIZE""#,
];
/// These change only how long a build takes. While mmdebstrap sees `path-exclude`, it passes each essential package
/// through a Python program, although dpkg then unpacks them all again.
const SHORTCUTS: [&str; 3] = [
    r#"--setup-hook=cd "$1" && mv etc/dpkg/dpkg.cfg.d etc/dpkg/later"#,
    r#"--extract-hook=cd "$1" && mv etc/dpkg/later/* etc/dpkg/dpkg.cfg.d && rmdir etc/dpkg/later"#,
    r#"--extract-hook=cd "$1" && rm -rf usr/share/doc usr/share/man usr/share/locale"#,
];
const CUSTOMIZE: &str = include_str!("base.sh");

/// How a line of mmdebstrap's log starts, and the step that it begins.
const STEPS: [(&str, &str); 5] = [
    ("I: running apt-get update", "Reading Debian's package index"),
    ("I: downloading packages", "Downloading the base system"),
    ("I: installing essential packages", "Installing the base system"),
    ("I: installing remaining packages", "Installing Python, Node and the other programs"),
    ("I: running --customize-hook", "Setting up the sandbox user"),
];
const LOG_LINES_KEPT: usize = 20;
const BLOCK_BYTES: u64 = 4096;

pub struct Recipe {
    pub name: &'static str,
    /// Keeps its lock and its scratch directory apart, so that only `base` holds up a server's start.
    pub(crate) suffix: &'static str,
    title: &'static str,
    more_options: &'static [&'static str],
    /// A script that a hook among `more_options` finds in `STINT_FINISH`.
    finish: &'static str,
}

pub const BASE: Recipe = Recipe {
    name: "base",
    suffix: "",
    title: "Building the default image. This happens once, and takes about a minute.",
    more_options: &["--include=nodejs"],
    finish: "",
};

/// Adds NumPy, pandas, matplotlib, npm and a C toolchain.
pub const FULL: Recipe = Recipe {
    name: "full",
    suffix: "-full",
    title: "Building the full image. This happens once, and takes some minutes.",
    more_options: &[
        "--include=g++,gcc,libc6-dev,make,nodejs,npm,python3-dev,python3-matplotlib,python3-numpy,python3-pandas",
    ],
    finish: "",
};

/// Adds an X server that is also a VNC server, a window manager, a terminal, Chromium and fonts.
pub const DESKTOP: Recipe = Recipe {
    name: "desktop",
    suffix: "-desktop",
    title: "Building the desktop image. This happens once, and takes a few minutes.",
    more_options: &[
        // `dbus-x11` keeps systemd out. The terminal is `st`, because xterm and VTE get no pty on gVisor.
        "--include=chromium,dbus-x11,fonts-dejavu-core,fonts-liberation2,fonts-noto-color-emoji,\
         fonts-wqy-microhei,jwm,nodejs,python3-aiohttp,python3-pil,python3-xlib,stterm,\
         tigervnc-standalone-server,xdotool",
        r#"--customize-hook=cd "$1/tmp" && APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get download novnc"#,
        r#"--customize-hook=chroot "$1" sh -c "$STINT_FINISH""#,
    ],
    finish: include_str!("desktop.sh"),
};

impl Recipe {
    /// The file that holds its image's id. A release that changes the recipe builds the image again.
    pub(crate) fn pointer(&self) -> String {
        let options = [&OPTIONS[..], self.more_options].concat().join(" ");
        let recipe = [std::env::consts::ARCH, SUITE, &options, CUSTOMIZE].join("\n") + self.finish;
        format!("{}-{}", self.name, hex::encode(&Sha256::digest(recipe)[..8]))
    }
}

/// Fails, naming the remedy, if this machine lacks something that building the default image needs.
pub fn check_build_tools() -> Result<(), ImageError> {
    for tool in [MMDEBSTRAP, MKFS_EXT4, UNSHARE, SETPRIV] {
        tool.locate()?;
    }
    if Path::new(KEYRING).exists() { Ok(()) } else { Err(ImageError::NoKeyring) }
}

/// Builds in `scratch`, which the caller has to itself, and returns the image file.
pub fn build(recipe: &Recipe, scratch: &Path) -> Result<PathBuf, ImageError> {
    if !rustix::process::geteuid().is_root() {
        return Err(ImageError::NotRoot);
    }
    check_build_tools()?;
    if scratch.exists() {
        fs::remove_dir_all(scratch).map_err(at(scratch))?;
    }
    let mut progress = Progress::new(recipe.title, STEPS.len() as u64 + 1);
    let image = scratch.with_extension("ext4");
    let built = bootstrap(recipe, scratch, &mut progress).and_then(|()| {
        progress.begin("Packing the image");
        pack(scratch, &image)
    });
    let removed = fs::remove_dir_all(scratch).map_err(at(scratch));
    built.and(removed).map(|()| image)
}

fn bootstrap(recipe: &Recipe, root: &Path, progress: &mut Progress) -> Result<(), ImageError> {
    let cannot_run = |error| ToolError::Spawn(MMDEBSTRAP, error);
    // In namespaces of its own, an interrupted build leaves no mount in a tree that is later deleted.
    // It ends with this process, whose lock is all that keeps another build out of that tree.
    let mut child = Command::new(SETPRIV.locate()?)
        .args(["--pdeathsig", "KILL"])
        .arg(UNSHARE.locate()?)
        .args(["--mount", "--pid", "--kill-child", "--", "sh", "-c", r#"umask 022; exec "$@""#, "sh"])
        .arg(MMDEBSTRAP.locate()?)
        .args(OPTIONS)
        .args(SHORTCUTS)
        .args(recipe.more_options)
        .arg(format!("--keyring={KEYRING}"))
        .arg(SUITE)
        .arg(root)
        .args(mirror::configured())
        .env("STINT_CUSTOMIZE", CUSTOMIZE)
        .env("STINT_FINISH", recipe.finish)
        // dpkg's defaults, and no flush after each file: an interrupted build starts again anyway.
        .env("DPKG_FORCE", "security-mac,downgrade,unsafe-io")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(cannot_run)?;
    let mut log = VecDeque::new();
    let lines = child.stderr.take().into_iter().flat_map(|stderr| BufReader::new(stderr).split(b'\n'));
    let mut step_begun = "";
    for line in lines.map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        // A recipe may have several hooks, which are one step.
        if let Some((_, step)) =
            STEPS.iter().find(|(start, step)| line.starts_with(start) && *step != step_begun)
        {
            step_begun = step;
            progress.begin(step);
        }
        if log.len() == LOG_LINES_KEPT {
            log.pop_front();
        }
        log.push_back(line);
    }
    if child.wait().map_err(cannot_run)?.success() {
        Ok(())
    } else {
        Err(ImageError::Build(Vec::from(log).join("\n")))
    }
}

fn pack(root: &Path, image: &Path) -> Result<(), ImageError> {
    let (inodes, blocks) = measure(root).map_err(at(root))?;
    let size = (blocks + blocks / 10 + inodes / 8 + 2048) * BLOCK_BYTES;
    File::create(image).and_then(|file| file.set_len(size)).map_err(at(image))?;
    let options =
        format!("-q -F -b {BLOCK_BYTES} -I 256 -m 0 -O ^has_journal,^resize_inode -N {}", inodes + 256);
    let root = root.to_string_lossy();
    let options: Vec<&str> = options.split(' ').chain(["-d", &root]).collect();
    MKFS_EXT4.run(&options, Some(image))?;
    Ok(())
}

/// The inodes and blocks that a tree needs, at most.
fn measure(path: &Path) -> io::Result<(u64, u64)> {
    let metadata = fs::symlink_metadata(path)?;
    let mut total = (1, metadata.size().div_ceil(BLOCK_BYTES).max(1));
    if metadata.is_dir() {
        for entry in fs::read_dir(path)? {
            let (inodes, blocks) = measure(&entry?.path())?;
            total = (total.0 + inodes, total.1 + blocks);
        }
    }
    Ok(total)
}
