//! Finds the Debian mirror that this machine's apt uses.

use crate::Tool;

const APT_GET: Tool = Tool { program: "apt-get", package: "apt" };

/// `None` on a machine that is not Debian, or that has never run `apt-get update`.
pub fn configured() -> Option<String> {
    let targets = APT_GET.run(&["indextargets", "--format", "$(ORIGIN)|$(LABEL)|$(REPO_URI)"], None).ok()?;
    main_archive(&targets).map(str::to_owned)
}

fn main_archive(targets: &str) -> Option<&str> {
    targets
        .lines()
        .filter_map(|line| line.strip_prefix("Debian|Debian|"))
        .find(|uri| uri.starts_with("http://") || uri.starts_with("https://"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn picks_the_main_archive_only() {
        let others = "Debian|Debian-Security|http://example.com/security/\n\
                      Ubuntu|Ubuntu|http://example.com/ubuntu/\n\
                      Debian|Debian|cdrom://disc/\n";
        assert_eq!(main_archive(others), None);
        let all = format!("{others}Debian|Debian|http://example.com/debian/\n");
        assert_eq!(main_archive(&all), Some("http://example.com/debian/"));
    }
}
