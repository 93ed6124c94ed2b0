//! Keeps inotify on the directories of a tree, and turns its events into changes.
//!
//! Paths are relative to the root, which is the empty one.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Access;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use stint_wire::watch::{Change, Kind, Line, Watch};

use super::batch::Batch;
use super::filter::Filter;
use crate::failure::{Context, Outcome};
use crate::files::absolute;

/// As many as Linux queues by default.
const MOST_EVENTS_AT_ONCE: usize = 16_384;
/// The two halves of a rename are queued one after the other, and a read can come between them.
const SECOND_HALF_WAIT: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const MOST_ANNOUNCED: usize = 65_536;

const DEPARTURES: WatchFlags = WatchFlags::DELETE.union(WatchFlags::MOVED_FROM);
const STRUCTURE: WatchFlags = DEPARTURES
    .union(WatchFlags::CREATE)
    .union(WatchFlags::MOVED_TO)
    .union(WatchFlags::DELETE_SELF)
    .union(WatchFlags::MOVE_SELF);
const MANNER: WatchFlags = WatchFlags::ONLYDIR.union(WatchFlags::DONT_FOLLOW).union(WatchFlags::EXCL_UNLINK);
const OWN_END: ReadFlags = ReadFlags::DELETE_SELF.union(ReadFlags::MOVE_SELF).union(ReadFlags::IGNORED);
const IN_PLACE: [(Kind, WatchFlags, ReadFlags); 3] = [
    (Kind::Write, WatchFlags::MODIFY, ReadFlags::MODIFY),
    (Kind::Chmod, WatchFlags::ATTRIB, ReadFlags::ATTRIB),
    (Kind::Access, WatchFlags::ACCESS, ReadFlags::ACCESS),
];

/// inotify's number for a directory.
type Mark = i32;

struct Event {
    mark: Mark,
    flags: ReadFlags,
    cookie: u32,
    /// Absent if it is about the directory itself.
    name: Option<OsString>,
}

pub struct Tree {
    inotify: OwnedFd,
    flags: WatchFlags,
    root: PathBuf,
    root_as_given: PathBuf,
    root_is_dir: bool,
    /// A file is seen only from here. A directory is too when it goes, if some process is still in it.
    parent: Option<Mark>,
    recursive: bool,
    kinds: Vec<Kind>,
    filter: Filter,
    max_directories: usize,
    marks: BTreeMap<PathBuf, Mark>,
    paths: BTreeMap<Mark, PathBuf>,
    /// Found in a new directory. The kernel may still tell of their making, which is then no news.
    announced: BTreeSet<PathBuf>,
    has_met_limit: bool,
    is_gone: bool,
}

impl Tree {
    pub fn new(watch: &Watch, batch: &mut Batch) -> Outcome<Self> {
        let shown = format!("{:.512}", watch.path);
        let root_as_given = absolute(&watch.path)?;
        let root = fs::canonicalize(&root_as_given).cannot("watch", &shown)?;
        rustix::fs::access(&root, Access::READ_OK).cannot("watch", &shown)?;
        let wanted = IN_PLACE.into_iter().filter(|(kind, ..)| watch.kinds.contains(kind));
        let mut tree = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).cannot("watch", &shown)?,
            flags: wanted.fold(STRUCTURE | MANNER, |flags, (_, flag, _)| flags | flag),
            root_is_dir: root.is_dir(),
            root,
            root_as_given,
            parent: None,
            recursive: watch.recursive,
            kinds: watch.kinds.clone(),
            filter: Filter::new(&watch.include, &watch.exclude)?,
            max_directories: watch.max_directories as usize,
            marks: BTreeMap::new(),
            paths: BTreeMap::new(),
            announced: BTreeSet::new(),
            has_met_limit: false,
            is_gone: false,
        };
        let parent = tree.root.parent().unwrap_or(&tree.root);
        if !tree.root_is_dir {
            tree.parent =
                Some(inotify::add_watch(&tree.inotify, parent, tree.flags).cannot("watch", &shown)?);
            return Ok(tree);
        }
        // To save a mark on `/`, CRIU would search the whole image first.
        if parent.parent().is_some() {
            tree.parent = inotify::add_watch(&tree.inotify, parent, DEPARTURES | MANNER).ok();
        }
        tree.mark(Path::new("")).cannot("watch", &shown)?;
        tree.enter(PathBuf::new(), false, batch);
        Ok(tree)
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone
    }

    /// Takes what the kernel has queued.
    pub fn read(&mut self, batch: &mut Batch) {
        let mut events = self.queued();
        let (departed, arrived) =
            (halves(&events, ReadFlags::MOVED_FROM), halves(&events, ReadFlags::MOVED_TO));
        if departed.keys().any(|cookie| !arrived.contains_key(cookie)) {
            let _ = poll(&mut [PollFd::new(&self.inotify, PollFlags::IN)], Some(&SECOND_HALF_WAIT));
            events.extend(self.queued());
        }
        let (departed, arrived) =
            (halves(&events, ReadFlags::MOVED_FROM), halves(&events, ReadFlags::MOVED_TO));
        for event in &events {
            let is_second_half =
                event.flags.contains(ReadFlags::MOVED_TO) && departed.contains_key(&event.cookie);
            if !is_second_half && !self.is_gone {
                self.apply(event, arrived.get(&event.cookie).copied(), batch);
            }
        }
        if self.announced.len() > MOST_ANNOUNCED || rustix::io::ioctl_fionread(&self.inotify) == Ok(0) {
            self.announced.clear();
        }
    }

    fn queued(&self) -> Vec<Event> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut events) = (inotify::Reader::new(&self.inotify, &mut buffer), Vec::new());
        while (events.len() < MOST_EVENTS_AT_ONCE || !reader.is_buffer_empty())
            && let Ok(event) = reader.next()
        {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned());
            events.push(Event { mark: event.wd(), flags: event.events(), cookie: event.cookie(), name });
        }
        events
    }

    fn apply(&mut self, event: &Event, second_half: Option<&Event>, batch: &mut Batch) {
        let (flags, path) = (event.flags, self.locate(event));
        let is_dir = flags.contains(ReadFlags::ISDIR);
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            batch.notice(Line::KernelOverflow);
            self.enter(PathBuf::new(), false, batch);
        } else if event.name.is_none() {
            self.apply_to_directory(event, batch);
        } else if flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.moved(None, path, is_dir, batch);
        } else if flags.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
            self.moved(path, second_half.and_then(|event| self.locate(event)), is_dir, batch);
        } else if let Some(path) = path
            && let Some((kind, ..)) = IN_PLACE.into_iter().find(|(_, _, flag)| flags.contains(*flag))
            // The watch reads directories itself.
            && (!is_dir || kind == Kind::Chmod)
        {
            self.note(kind, &path, None, is_dir, batch);
        }
    }

    /// Of any directory but the outermost, its parent tells the same.
    fn apply_to_directory(&mut self, event: &Event, batch: &mut Batch) {
        let outermost = if self.root_is_dir { self.marks.get(Path::new("")).copied() } else { self.parent };
        if outermost != Some(event.mark) {
            if event.flags.contains(ReadFlags::IGNORED) {
                self.forget(event.mark);
            }
        } else if event.flags.intersects(OWN_END) {
            self.moved(Some(PathBuf::new()), None, self.root_is_dir, batch);
        } else if self.root_is_dir && event.flags.contains(ReadFlags::ATTRIB) {
            self.note(Kind::Chmod, Path::new(""), None, true, batch);
        }
    }

    /// `None` if it is outside the tree.
    fn locate(&self, event: &Event) -> Option<PathBuf> {
        let name = event.name.as_deref()?;
        if Some(event.mark) == self.parent {
            return (Some(name) == self.root.file_name()).then(PathBuf::new);
        }
        Some(self.paths.get(&event.mark)?.join(name)).filter(|path| !self.filter.hides(path))
    }

    /// Something came into the tree, left it, or moved within it.
    fn moved(&mut self, from: Option<PathBuf>, to: Option<PathBuf>, is_dir: bool, batch: &mut Batch) {
        match (&from, &to) {
            (None, Some(to)) if !self.announced.remove(to) => {
                self.note(Kind::Create, to, None, is_dir, batch)
            }
            (Some(from), None) => self.note(Kind::Remove, from, None, is_dir, batch),
            (Some(from), Some(to)) => self.note(Kind::Rename, to, Some(from), is_dir, batch),
            (None, _) => {}
        }
        if let Some(from) = from {
            self.is_gone = from.as_os_str().is_empty();
            self.announced.remove(&from);
            self.move_marks(&from, to.as_deref());
        }
        if let Some(to) = to.filter(|_| is_dir) {
            self.enter(to, true, batch);
        }
    }

    fn move_marks(&mut self, from: &Path, to: Option<&Path>) {
        let below = self.marks.range(from.to_owned()..).map_while(|(path, mark)| {
            let rest = path.strip_prefix(from).ok()?;
            Some((*mark, to.map(|to| joined(to, rest))))
        });
        for (mark, path) in below.collect::<Vec<_>>() {
            match path.filter(|path| !self.filter.hides(path)) {
                Some(path) => self.remember(path, mark),
                None => self.unmark(mark),
            }
        }
    }

    /// Marks a directory and those below it. What a new one holds was made unseen, and can be announced.
    fn enter(&mut self, top: PathBuf, announces: bool, batch: &mut Batch) {
        let mut pending = Vec::from_iter((self.recursive && self.root_is_dir).then_some(top));
        while let Some(directory) = pending.pop() {
            let is_new = match self.mark(&directory) {
                Ok(is_new) => is_new,
                Err(error) => {
                    if error == Errno::NOSPC && !std::mem::replace(&mut self.has_met_limit, true) {
                        batch.notice(Line::Limit(self.marks.len().try_into().unwrap_or(u32::MAX)));
                    }
                    continue;
                }
            };
            for entry in fs::read_dir(joined(&self.root, &directory)).into_iter().flatten().flatten() {
                let path = directory.join(entry.file_name());
                if self.filter.hides(&path) {
                    continue;
                }
                let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if announces && is_new && self.announced.insert(path.clone()) {
                    self.note(Kind::Create, &path, None, is_dir, batch);
                    if entry.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
                        self.note(Kind::Write, &path, None, false, batch);
                    }
                }
                if is_dir {
                    pending.push(path);
                }
            }
        }
    }

    /// Says whether the directory had no mark. Its own limit fails as the kernel's does.
    fn mark(&mut self, directory: &Path) -> Result<bool, Errno> {
        if self.marks.len() >= self.max_directories && !self.marks.contains_key(directory) {
            return Err(Errno::NOSPC);
        }
        let path = joined(&self.root, directory);
        // gVisor's inotify does not ask.
        rustix::fs::access(&path, Access::READ_OK)?;
        let mark = inotify::add_watch(&self.inotify, path, self.flags)?;
        let is_new = !self.paths.contains_key(&mark);
        self.remember(directory.to_owned(), mark);
        Ok(is_new)
    }

    fn remember(&mut self, directory: PathBuf, mark: Mark) {
        self.forget(mark);
        if let Some(replaced) = self.marks.get(&directory) {
            self.unmark(*replaced);
        }
        self.marks.insert(directory.clone(), mark);
        self.paths.insert(mark, directory);
    }

    /// CRIU cannot save a mark on a directory that has lost its name, so none is left to lapse by itself.
    fn unmark(&mut self, mark: Mark) {
        let _ = inotify::remove_watch(&self.inotify, mark);
        self.forget(mark);
    }

    fn forget(&mut self, mark: Mark) {
        if let Some(directory) = self.paths.remove(&mark) {
            self.marks.remove(&directory);
        }
    }

    fn note(&self, kind: Kind, path: &Path, old_path: Option<&Path>, is_dir: bool, batch: &mut Batch) {
        if self.kinds.contains(&kind) && old_path.into_iter().chain([path]).any(|it| self.filter.selects(it))
        {
            let shown = |path: &Path| joined(&self.root_as_given, path).display().to_string();
            let change =
                Change { kind, path: shown(path), is_dir, old_path: old_path.map(shown), count: None };
            batch.push(change, Instant::now());
        }
    }
}

impl AsFd for Tree {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

/// One side of the renames, by the cookie that the two share.
fn halves(events: &[Event], side: ReadFlags) -> BTreeMap<u32, &Event> {
    events.iter().filter(|event| event.flags.contains(side)).map(|event| (event.cookie, event)).collect()
}

/// Unlike `join`, it adds no slash for an empty path.
fn joined(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}
