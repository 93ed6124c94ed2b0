//! What a key asks to have built, and its reduction to a Dockerfile.

use std::collections::BTreeMap;

use stint_core::Refusal;
use stint_core::image::{self, LATEST, Limits, MAX_TAGS};
use stint_core::settings::{Labels, MAX_LABELS, check_env, check_label, within};
use stint_wire::image::Start;

use crate::Result;
use crate::dockerfile::{Command, Copy, Dockerfile, Instruction, Kind, Stage};
use crate::spool::clean;
use crate::uploads::Upload;

const MAX_FILES: usize = 256;
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_DOCKERFILE_BYTES: usize = 256 << 10;
const MAX_COMMANDS: usize = 256;
pub const WORKSPACE: &str = "/workspace";
/// Takes the command as `$0`.
const BASH_OR_SH: [&str; 3] =
    ["/bin/sh", "-c", r#"[ -x /bin/bash ] && exec /bin/bash -c "$0"; exec /bin/sh -c "$0""#];

pub struct NewImage {
    pub source: Source,
    pub name: Option<String>,
    pub tags: Option<Vec<String>>,
    pub labels: Labels,
    pub env: BTreeMap<String, String>,
    pub cache: bool,
    pub limits: Limits,
    /// `Some(None)` drops a Dockerfile's command.
    pub start: Option<Option<Start>>,
    pub files: Vec<File>,
    pub context: Option<Upload>,
    pub dockerignore: Option<String>,
    pub arguments: BTreeMap<String, String>,
    pub target: Option<String>,
}

pub enum Source {
    Registry(String),
    Archive(Upload),
    Dockerfile(String),
    Recipe(Recipe),
}

pub struct Recipe {
    pub base: Option<String>,
    pub env: BTreeMap<String, String>,
    pub apt: Vec<String>,
    pub pip: Vec<String>,
    pub npm: Vec<String>,
    pub commands: Vec<String>,
    pub workdir: Option<String>,
}

pub struct File {
    pub path: String,
    pub content: Vec<u8>,
    pub mode: u32,
}

impl NewImage {
    /// Checks all that needs no network, and fills in the defaults.
    pub(crate) fn prepare(&mut self) -> Result<Dockerfile> {
        self.name.as_deref().map(image::check_name).transpose()?;
        if self.name.is_none() && self.tags.as_ref().is_some_and(|tags| !tags.is_empty()) {
            return Err(Refusal::invalid("tags", "need a name"));
        }
        let tags = self.tags.get_or_insert_with(|| self.name.iter().map(|_| LATEST.to_owned()).collect());
        tags.sort();
        tags.dedup();
        within("the number of tags", tags.len(), 0..=MAX_TAGS)?;
        tags.iter().try_for_each(|tag| image::check_tag(tag))?;
        // The build's sandbox carries these and one more.
        within("the number of labels", self.labels.len(), 0..=MAX_LABELS - 1)?;
        self.labels.iter().try_for_each(|(name, value)| check_label(name, value))?;
        check_env(&self.env)?;
        check_env(&self.arguments)?;
        within("the number of files", self.files.len(), 0..=MAX_FILES)?;
        within(
            "the size of files",
            self.files.iter().map(|file| file.content.len()).sum(),
            0..=MAX_FILE_BYTES,
        )?;
        if self
            .files
            .iter()
            .any(|file| clean(&file.path).is_empty() || file.path.split('/').any(|step| step == ".."))
        {
            return Err(Refusal::invalid("files", "must each have a path, without `..`"));
        }
        within("the size of dockerignore", self.dockerignore.as_ref().map_or(0, String::len), 0..=32 << 10)?;
        self.start.iter().flatten().try_for_each(check_start)?;
        let limits = &mut self.limits;
        within("build.maxImageMiB", *limits.max_image_mib.get_or_insert(8_192), 1..=65_536)?;
        within("build.timeoutSeconds", *limits.timeout_seconds.get_or_insert(1_800), 1..=86_400)?;
        within("build.cacheMiB", *limits.cache_mib.get_or_insert(4_096), 0..=65_536)?;
        match &self.source {
            Source::Dockerfile(text) => {
                within("the size of dockerfile", text.len(), 1..=MAX_DOCKERFILE_BYTES)?;
                Dockerfile::parse(text)
            }
            Source::Registry(reference) => Ok(one_stage(reference, Vec::new())),
            Source::Archive(_) => Ok(one_stage("archive", Vec::new())),
            Source::Recipe(recipe) => recipe.dockerfile(&self.files),
        }
    }
}

impl Source {
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Registry(_) | Self::Archive(_) => "oci",
            Self::Dockerfile(_) => "dockerfile",
            Self::Recipe(_) => "recipe",
        }
    }
}

fn check_start(start: &Start) -> Result<()> {
    if start.command.is_some() == start.argv.is_some() || start.argv.as_ref().is_some_and(Vec::is_empty) {
        return Err(Refusal::invalid("start", "must have either command or argv"));
    }
    start
        .ready_timeout_seconds
        .map(|seconds| within("start.readyTimeoutSeconds", seconds, 1..=300))
        .transpose()?;
    check_env(&start.env)
}

/// Line 0 stands for no line.
fn one_stage(from: &str, steps: Vec<(String, Kind)>) -> Dockerfile {
    let instructions = steps.into_iter().map(|(text, kind)| Instruction { line: 0, text, kind }).collect();
    let stage = Stage { line: 0, from: literal(from), name: None, instructions };
    Dockerfile { escape: '\\', preamble: Vec::new(), stages: vec![stage] }
}

/// The word that expands to `text`.
fn literal(text: &str) -> String {
    text.chars().flat_map(|c| "\\\"'$".contains(c).then_some('\\').into_iter().chain([c])).collect()
}

impl Recipe {
    fn dockerfile(&self, files: &[File]) -> Result<Dockerfile> {
        const APT: &str = r#"export DEBIAN_FRONTEND=noninteractive; apt-get update &&
            apt-get install --yes --no-install-recommends "$@" && rm -rf /var/lib/apt/lists/*"#;
        check_env(&self.env)?;
        within("the number of recipe.commands", self.commands.len(), 0..=MAX_COMMANDS)?;
        let workdir = self.workdir.as_deref().unwrap_or(WORKSPACE);
        let env = self.env.iter().map(|(name, value)| (literal(name), literal(value))).collect();
        let mut steps = vec![
            (String::new(), Kind::Shell(BASH_OR_SH.map(str::to_owned).into())),
            (String::new(), Kind::Env(env)),
            (String::new(), Kind::User("1000:1000".to_owned())),
            (format!("workdir {workdir}"), Kind::Workdir(literal(workdir))),
            (String::new(), Kind::User("0".to_owned())),
        ];
        for (field, packages, installer) in [
            ("apt", &self.apt, &["/bin/sh", "-c", APT, "apt"][..]),
            ("pip", &self.pip, &["python3", "-m", "pip", "install", "--no-cache-dir"]),
            ("npm", &self.npm, &["npm", "install", "--global"]),
        ] {
            if packages.iter().any(|package| package.is_empty() || package.starts_with('-')) {
                return Err(Refusal::invalid(&format!("recipe.{field}"), "must name packages, not options"));
            }
            if !packages.is_empty() {
                let argv = installer.iter().map(|&word| word.to_owned()).chain(packages.iter().cloned());
                steps.push((
                    format!("{field} {}", packages.join(" ")),
                    Kind::Run(Command::Argv(argv.collect())),
                ));
            }
        }
        for File { path, .. } in files {
            let owner =
                (!path.starts_with('/') || path.starts_with("/workspace/")).then(|| "1000:1000".to_owned());
            let copy = Copy { owner, sources: vec![literal(path)], to: literal(path), ..Copy::default() };
            steps.push((format!("file {path}"), Kind::Copy(copy)));
        }
        steps
            .extend(self.commands.iter().map(|line| (line.clone(), Kind::Run(Command::Shell(line.clone())))));
        Ok(one_stage(self.base.as_deref().unwrap_or(image::BASE[0]), steps))
    }
}
