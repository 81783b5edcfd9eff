use super::*;

const MAIN: &str = "/etc/containerd/config.toml";
const CRI: &str = "io.containerd.grpc.v1.cri";
const RUNTIME: &str = "io.containerd.cri.v1.runtime";

fn host(version: &str, files: &[&str]) -> Runtime {
    let file = |(number, text): (usize, &&str)| ConfigFile {
        path: if number == 0 { MAIN.to_owned() } else { format!("/etc/containerd/conf.d/{number}.toml") },
        bytes: text.as_bytes().to_vec(),
    };
    let files = files.iter().enumerate().map(file).collect();
    Runtime { version: version.parse().ok(), has_unified_cgroups: true, files, ..Runtime::default() }
}

/// The files as they are left, which a second edit must leave alone.
#[track_caller]
fn edited(mut runtime: Runtime, mirror: Option<&str>) -> Vec<String> {
    for new in settings(&runtime, mirror).unwrap().edits {
        runtime.files.iter_mut().find(|file| file.path == new.path).unwrap().bytes = new.text.into();
    }
    assert_eq!(settings(&runtime, mirror).unwrap().changes, [""; 0]);
    runtime.files.into_iter().map(|file| String::from_utf8(file.bytes).unwrap()).collect()
}

#[track_caller]
fn at(text: &str, plugin: &str, keys: &str) -> String {
    let document: DocumentMut = text.parse().unwrap();
    let item = keys.split('.').fold(&document["plugins"][plugin], |item, key| &item[key]);
    item.as_value().unwrap().clone().decorated("", "").to_string().replace('\'', "\"")
}

#[test]
fn a_host_with_no_file_or_with_dockers_gets_cri_systemd_cgroups_and_the_mirror() {
    for (version, text) in [
        ("1.6.20", ""),
        ("2.2.0", ""),
        (
            "1.7.24",
            "# Docker's own\r\n\r\ndisabled_plugins = [\"cri\"]\r\n\r\n#root = \"/var/lib/containerd\"",
        ),
        ("2.1.9", "disabled_plugins = ['io.containerd.grpc.v1.cri']\nversion = 2"),
    ] {
        let new = &edited(host(version, &[text]), Some("https://mirror.example"))[0];
        let document: DocumentMut = new.parse().unwrap();
        assert_eq!(document["version"].as_integer(), Some(2));
        assert_eq!(strings(document.get("disabled_plugins")).count(), 0);
        assert_eq!(at(new, CRI, "containerd.runtimes.runc.options.SystemdCgroup"), "true");
        assert_eq!(at(new, CRI, "containerd.runtimes.runc.runtime_type"), format!("{RUNC_SHIM:?}"));
        assert_eq!(at(new, CRI, "registry.config_path"), format!("{REGISTRIES:?}"));
        let mut comments = text.lines().filter(|line| line.starts_with('#'));
        assert!(comments.all(|comment| new.contains(comment)), "{new}");
    }
}

#[test]
fn only_the_cni_folder_changes_and_never_the_image_verifiers() {
    let text = "version = 3
[plugins.'io.containerd.image-verifier.v1.bindir']
  bin_dir = '/opt/verifiers' # denies what is unsigned
[plugins.'io.containerd.cri.v1.runtime'.cni]
  bin_dir = ''
  bin_dirs = ['/usr/lib/cni'] # Debian's
";
    let runtime = Runtime { has_unified_cgroups: false, ..host("2.1.9", &[text]) };
    let expected = text.replace("['/usr/lib/cni']", r#"["/usr/lib/cni", "/opt/cni/bin"]"#);
    assert_eq!(edited(runtime, None), [expected]);
}

#[test]
fn a_single_folder_of_plugins_is_replaced_and_named_so_that_they_are_linked() {
    for (version, head) in [("1.7.24", "version = 2"), ("2.1.9", "version = 2"), ("2.0.6", "version = 3")] {
        let plugin = if head.ends_with('3') { RUNTIME } else { CRI };
        let runtime = host(version, &[&format!("{head}\n[plugins.{plugin:?}.cni]\nbin_dir = '/srv/cni'")]);
        assert_eq!(settings(&runtime, None).unwrap().former_plugins.as_deref(), Some("/srv/cni"));
        let new = &edited(runtime, None)[0];
        assert_eq!(at(new, plugin, "cni.bin_dir"), format!("{CNI_PLUGINS:?}"));
        assert!(!new.contains("bin_dirs"));
    }
}

#[test]
fn a_file_with_short_names_stays_in_the_first_format() {
    let text = "disabled_plugins = ['cri', 'zfs']\n[plugins.cri]\nsandbox_image = 'own'";
    let new = &edited(host("1.6.20", &[text]), None)[0];
    assert!(!new.contains("version") && new.contains("'zfs'"), "{new}");
    assert_eq!(at(new, "cri", "containerd.runtimes.runc.options.SystemdCgroup"), "true");
    assert_eq!(at(new, "cri", "sandbox_image"), "\"own\"");
}

#[test]
fn the_file_that_wins_is_the_one_edited_and_every_runtime_on_runc_follows_systemd() {
    let gpu = format!(
        "version = 2\n[plugins.{CRI:?}.containerd.runtimes]
        nvidia = {{ runtime_type = {RUNC_SHIM:?} }}
        kata.runtime_type = 'io.containerd.kata.v2'"
    );
    let main = format!(
        "version = 2\nimports = ['conf.d/*.toml']\n[plugins.{CRI:?}.cni]\nbin_dir = '/opt/cni/bin'\n"
    );
    assert_eq!(imports(&host("1.7.24", &[&main]).files[0]), ["/etc/containerd/conf.d/*.toml"]);
    for (version, merges) in [("1.7.24", false), ("2.1.9", true)] {
        let new = edited(host(version, &[&main, &gpu]), None);
        assert_eq!((&new[0], new[1].contains("bin_dir")), (&main, !merges));
        for name in ["nvidia", "runc"] {
            let key = format!("containerd.runtimes.{name}.options.SystemdCgroup");
            assert_eq!(at(&new[1], CRI, &key), "true");
        }
        assert_eq!(new[1].matches("SystemdCgroup").count(), 2);
    }
}

#[test]
fn only_mirrors_of_the_hosts_own_stand_in_the_way_of_the_specs() {
    let with = |lines: &str| {
        let text = format!(
            "version = 2\n[plugins.'io.containerd.nri.v1.nri']\nplugin_config_path = '/etc/nri'\n[plugins.{CRI:?}.registry]\n{lines}"
        );
        settings(&host("1.7.24", &[&text]), Some("https://mirror.example"))
            .map(|settings| settings.registries)
    };
    assert_eq!(with("config_path = ''\nmirrors = {}").unwrap(), REGISTRIES);
    assert_eq!(with("config_path = '/srv/certs.d:/etc/docker/certs.d'").unwrap(), "/srv/certs.d");
    let refusal = Err(ConfigError::OwnRegistries { path: MAIN.into() });
    assert_eq!(with("mirrors.'docker.io'.endpoint = ['a']"), refusal);
}

#[test]
fn a_list_of_registry_folders_is_cut_to_its_first_only_where_containerd_would_read_none() {
    const IMAGES: &str = "io.containerd.cri.v1.images";
    const LIST: &str = "/etc/containerd/certs.d:/etc/docker/certs.d";
    for (version, setting, keeps) in
        [("2.2.1", "", false), ("2.2.1", "discard_unpacked_layers = true", true), ("2.0.6", "", true)]
    {
        let text = format!("version = 3\n[plugins.{IMAGES:?}]\n{setting}\nregistry.config_path = '{LIST}'\n");
        let new = edited(host(version, &[&text]), Some("https://mirror.example"));
        assert_eq!((new[0].contains(LIST), new[0].contains(REGISTRIES)), (keeps, true), "{}", new[0]);
    }
}

#[test]
fn a_file_from_windows_is_edited_like_any_other() {
    let text = format!("# Mine\nversion = 2\n[plugins.{CRI:?}]\nsandbox_image = 'own'\n");
    let [plain, windows] =
        [text.clone(), text.replace('\n', "\r\n")].map(|text| edited(host("1.7.24", &[&text]), None));
    assert_eq!(windows[0].replace('\r', ""), plain[0]);
}

#[test]
fn with_cgroup_v1_the_kubelet_follows_the_host() {
    let uses_systemd = |text: &str| {
        let runtime = Runtime { has_unified_cgroups: false, ..host("1.7.24", &[text]) };
        settings(&runtime, None).unwrap().uses_systemd_cgroups
    };
    assert!(!uses_systemd(""));
    assert!(uses_systemd(&format!(
        "version = 2\nplugins.{CRI:?}.containerd.runtimes.runc.options.SystemdCgroup = true"
    )));
}

#[test]
fn a_file_that_cannot_be_edited_is_named_and_not_quoted() {
    let error = |text| settings(&host("1.7.24", &[text]), None).err().unwrap().to_string();
    assert_eq!(error("version = 2\npassword = hunter2"), format!("{MAIN} is not valid TOML at line 2"));
    assert_eq!(error("version = 2\nplugins = 1"), format!("in {MAIN}, plugins is not a table"));
}
