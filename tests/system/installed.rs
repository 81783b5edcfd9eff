//! What comes with the binary, used by the programs that it is meant for.

use std::path::Path;
use std::process::Command;

use crate::support::{Lab, Load, Output};

#[test]
fn bash_completes_it_and_kubectl_runs_it() {
    let lab = Lab::sharing(Load::Light);
    let script = lab.run("completions bash").exits(0).stdout;
    let offered = |words: &str| {
        let complete = format!("COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))");
        let ask = r#"_quorate quorate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        Output::of(Command::new("bash"), &format!("{script}\n{complete}\n{ask}\n")).exits(0).stdout
    };
    assert_eq!(
        ["quorate la", "quorate etcd rest", "quorate apply --prop"].map(offered),
        ["lab\n", "restore\n", "--propose\n"]
    );

    lab.run("man pages").exits(0);
    let page = std::fs::read_to_string(lab.path("pages/quorate-etcd-restore.1")).unwrap();
    assert!(page.contains("Examples:") && !lab.path("pages/quorate-lab-host.1").exists());
    lab.run("man pages/quorate.1").exits(1).says("give a folder that you may write to");

    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_quorate"), lab.path("kubectl-quorate")).unwrap();
    let plugin = |arguments: &str| {
        let mut kubectl = Command::new(lab.path("lab/bin/kubectl"));
        kubectl
            .env_clear()
            .env("PATH", lab.path(""))
            .env("QUORATE_HOME", lab.path(""))
            .args(arguments.split(' '));
        Output::of(kubectl, "")
    };
    plugin("quorate hosts -l rack=r1").exits(0).says("lab-01");
    plugin("quorate plan --help").exits(0).says("Usage: kubectl quorate plan");
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (mut paths, mut pages) = (vec![root.join("docs")], vec![root.join("README.md")]);
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|kind| kind == "md") {
            pages.push(path);
        }
    }
    assert!(pages.len() > 20, "{pages:?}");
    let anchor = |heading: &str| {
        let kept = |c: char| c.is_alphanumeric() || " -".contains(c);
        heading.trim_start_matches('#').trim().to_lowercase().replace(|c| !kept(c), "").replace(' ', "-")
    };
    for page in pages {
        let text = std::fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, section) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_section = || {
                let text = std::fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == section)
            };
            assert!(target.exists() && (section.is_empty() || has_section()), "{link} in {}", page.display());
        }
    }
}
