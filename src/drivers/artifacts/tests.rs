//! The binaries here are scripts that print a version, and the release site is a server on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use super::bundle::Entry;
use super::*;
use crate::model::releases::{default_runtime, default_version};
use crate::model::runtime::{RuntimePart, RuntimePins};

/// A body, and the length that the server claims for it.
type Pages = Arc<Mutex<BTreeMap<String, (Vec<u8>, usize)>>>;

struct Bed {
    dir: tempfile::TempDir,
    pages: Pages,
    sources: Sources,
}

fn script(version: &str) -> String {
    format!("#!/bin/sh\necho Version: v{version}\n")
}

fn kubernetes() -> String {
    default_version(Product::Kubernetes).to_string()
}

fn etcd() -> String {
    default_version(Product::Etcd).to_string()
}

fn tar_gz(folder: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        archive.append_data(&mut header, format!("{folder}/{name}"), contents.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

fn serve(pages: Pages) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let page = pages.lock().unwrap().get(head[0].split(' ').nth(1).unwrap()).cloned();
            let (status, (body, length)) = (if page.is_some() { 200 } else { 404 }, page.unwrap_or_default());
            write!(stream, "HTTP/1.1 {status} -\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n")
                .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    site
}

impl Bed {
    fn new() -> Self {
        let (dir, pages) = (tempfile::tempdir().unwrap(), Pages::default());
        let site = serve(pages.clone());
        let sources = Sources {
            folder: Some(dir.path().join("folder")),
            cache: dir.path().join("cache"),
            path: vec![dir.path().join("path")],
            kubernetes_releases: site.clone(),
            etcd_releases: site.clone(),
            helm_releases: site.clone(),
            runtime_releases: site,
        };
        Self { dir, pages, sources }
    }

    fn put(&self, path: &str, contents: &str) {
        let path = self.dir.path().join(path);
        files::write(&path, contents.as_bytes()).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn page(&self, path: &str, body: &[u8], length: usize) {
        self.pages.lock().unwrap().insert(path.to_owned(), (body.to_vec(), length));
    }

    /// Publishes the checksum of a valid kubectl, and serves `body` for it.
    fn publish_kubectl(&self, body: &str) {
        let (path, valid) =
            (format!("/v{}/bin/linux/{}/kubectl", kubernetes(), Architecture::NATIVE), script(&kubernetes()));
        self.page(&format!("{path}.sha256"), Digest::of(valid.as_bytes()).to_string().as_bytes(), 64);
        self.page(&path, body.as_bytes(), valid.len());
    }

    fn publish_etcd(&self) {
        let (folder, body) = (format!("etcd-v{}-linux-{}", etcd(), Architecture::NATIVE), script(&etcd()));
        let archive = tar_gz(&folder, &[("Documentation/etcd", "a decoy"), ("etcd", &body)]);
        let sums = format!("{}  another.zip\n{}  {folder}.tar.gz\n", Digest::of(b""), Digest::of(&archive));
        self.page(&format!("/v{}/SHA256SUMS", etcd()), sums.as_bytes(), sums.len());
        self.page(&format!("/v{}/{folder}.tar.gz", etcd()), &archive, archive.len());
    }

    /// As upstream lays it out. runc's checksums are in one signed file for all architectures.
    fn publish_runtime(&self, architecture: Architecture) {
        let [containerd, runc, cni] = RuntimePart::ALL.map(default_runtime);
        let static_tar = format!("containerd-static-{containerd}-linux-{architecture}.tar.gz");
        let plugins = format!("cni-plugins-linux-{architecture}-v{cni}.tgz");
        for (project, version, sums, name) in [
            ("containerd/containerd", containerd, format!("{static_tar}.sha256sum"), static_tar),
            ("opencontainers/runc", runc, "runc.sha256sum".to_owned(), format!("runc.{architecture}")),
            ("containernetworking/plugins", cni, format!("{plugins}.sha256"), plugins),
        ] {
            let release = format!("/{project}/releases/download/v{version}");
            let (other, own) = (Digest::of(b""), Digest::of(name.as_bytes()));
            let text = format!("-----BEGIN PGP SIGNED MESSAGE-----\n\n{other}  runc.s390x\n{own}  {name}\n");
            self.page(&format!("{release}/{sums}"), text.as_bytes(), text.len());
            self.page(&format!("{release}/{name}"), name.as_bytes(), name.len());
        }
    }

    async fn runtime(
        &self,
        architecture: Architecture,
        kubernetes: &str,
        pinned: Option<&RuntimePins>,
    ) -> Result<RuntimePins, String> {
        let found = self.sources.runtime(architecture, kubernetes.parse().unwrap(), pinned, &|_, _| {}).await;
        let pins = found.map_err(|error| error.to_string())?.into_iter().map(|(part, (pin, path))| {
            assert_eq!(files::checksum(&path).unwrap(), pin.sha256);
            (part, pin)
        });
        Ok(pins.collect())
    }

    async fn choose(&self, program: Program, old_etcd: OldEtcd) -> Result<Artifact, String> {
        let found = self.sources.choose(&[program], Versions::default(), old_etcd, &|_, _| {}).await;
        found.map(|found| found[&program].clone()).map_err(|error| error.to_string())
    }

    /// What a new cluster on real hosts gets on the last day of 2026.
    async fn for_real_hosts(&self, program: Program, mut versions: Versions) -> Result<String, String> {
        let maintained_on = "2026-12-31".parse().ok();
        let standard = Standard { maintained_on, ..Standard::for_real_hosts(versions.allow_old_etcd) };
        let native = Architecture::NATIVE;
        let found = self.sources.choose_for(native, &[program], &mut versions, standard, &|_, _| {}).await;
        found.map(|found| found[&program].pin.version.to_string()).map_err(|error| error.to_string())
    }

    async fn version(&self, program: Program) -> String {
        self.choose(program, OldEtcd::Refused).await.unwrap().pin.version.to_string()
    }
}

#[tokio::test]
async fn sources_are_tried_in_order() {
    let bed = Bed::new();
    let forget = || fs::remove_dir_all(&bed.sources.cache).unwrap();
    bed.publish_etcd();
    assert_eq!(bed.version(Program::Etcd).await, etcd(), "the release");
    forget();

    bed.put("packaged", &script("3.5.20"));
    let copy = format!("mkdir -p \"$8/bin\" && cp {}/packaged \"$8/bin/etcd\"", bed.dir.path().display());
    bed.put("path/mamba", &format!("#!/bin/sh\n{copy}\n"));
    assert_eq!(bed.version(Program::Etcd).await, "3.5.20", "conda-forge before the release");

    bed.put("path/etcd", &script("3.5.21"));
    assert_eq!(bed.version(Program::Etcd).await, "3.5.20", "the cache before PATH");
    bed.put("folder/etcd", &script("3.5.19"));
    assert_eq!(bed.version(Program::Etcd).await, "3.5.19", "the folder before the cache");
    fs::remove_dir_all(bed.dir.path().join("folder")).unwrap();
    forget();
    assert_eq!(bed.version(Program::Etcd).await, "3.5.21", "PATH before conda-forge");
}

#[tokio::test]
async fn an_old_etcd_takes_the_lab_or_an_opt_in() {
    let bed = Bed::new();
    bed.put("path/etcd", &script("3.4.16"));
    let error = bed.choose(Program::Etcd, OldEtcd::Refused).await.unwrap_err();
    assert!(error.contains("3.4.16, older than 3.4.22"));
    let accepted = bed.choose(Program::Etcd, OldEtcd::Accepted).await.unwrap();
    assert_eq!(accepted.pin.version, Version::new(3, 4, 16));
}

#[tokio::test]
async fn a_cut_or_corrupt_download_is_never_kept() {
    let bed = Bed::new();
    let valid = script(&kubernetes());
    let flawed = [(&valid[..12], "/kubectl: "), (&valid.replace("Version", "version"), "published checksum")];
    for (body, complaint) in flawed {
        bed.publish_kubectl(body);
        let error = bed.choose(Program::Kubectl, OldEtcd::Refused).await.unwrap_err();
        let is_the_cause = |line: &str| line.contains("the release site") && line.contains(complaint);
        assert!(error.lines().any(is_the_cause), "{error}");
        assert!(!bed.sources.cache.join("programs").exists());
        assert_eq!(files::entries(&bed.sources.cache.join("partial")).unwrap().len(), 0);
    }

    bed.publish_kubectl(&valid);
    let seen = Mutex::new(None);
    let progress = |_: &str, bytes| *seen.lock().unwrap() = bytes;
    bed.sources.choose(&[Program::Kubectl], Versions::default(), OldEtcd::Refused, &progress).await.unwrap();
    assert_eq!(*seen.lock().unwrap(), Some((valid.len() as u64, valid.len() as u64)));
}

#[tokio::test]
async fn only_the_pinned_line_of_helm_is_used_and_a_download_is_checked() {
    let (bed, latest, platform) = (Bed::new(), releases::helm(), format!("linux-{}", Architecture::NATIVE));
    let says = |version: &str| format!("#!/bin/sh\necho v{version}\n");
    let find = async || bed.sources.helm(&|_, _| {}).await.map_err(|error| error.to_string());
    bed.put("path/helm", &says("3.19.0"));
    let (name, archive) = (
        format!("helm-v{latest}-{platform}.tar.gz"),
        tar_gz(&platform, &[("helm", &says(&latest.to_string()))]),
    );
    let sum = format!("{}  {name}\n", Digest::of(&archive));
    bed.page(&format!("/{name}.sha256sum"), sum.as_bytes(), sum.len());
    bed.page(&format!("/{name}"), b"rot", 3);
    let error = find().await.unwrap_err();
    assert!(error.contains("it is 3.19.0") && error.contains("published checksum"), "{error}");

    bed.page(&format!("/{name}"), &archive, archive.len());
    let fetched = find().await.unwrap();
    bed.pages.lock().unwrap().clear();
    assert_eq!((fetched.0.version, find().await.unwrap()), (latest, fetched));
    bed.put("folder/helm", &says(&format!("{}.0+local", Minor::of(latest))));
    assert!(find().await.unwrap().1.ends_with("folder/helm"));
}

#[tokio::test]
async fn a_cached_build_that_rotted_is_fetched_again() {
    let bed = Bed::new();
    bed.publish_kubectl(&script(&kubernetes()));
    let first = bed.choose(Program::Kubectl, OldEtcd::Refused).await.unwrap();
    files::write(&first.path, b"rot").unwrap();
    let second = bed.choose(Program::Kubectl, OldEtcd::Refused).await.unwrap();
    assert_eq!(fs::read_to_string(second.path).unwrap(), script(&kubernetes()));
}

#[tokio::test]
async fn a_source_counts_only_if_it_has_the_pinned_checksum() {
    let bed = Bed::new();
    let approved = script(&kubernetes()) + "# approved\n";
    let pin = Pin { version: default_version(Product::Kubernetes), sha256: Digest::of(approved.as_bytes()) };
    let pins = Pins::from([(Program::Kubectl, pin)]);
    bed.put("folder/kubectl", &script("1.34.3"));
    bed.publish_kubectl(&script(&kubernetes()));
    let error = bed.sources.pinned(&pins, &|_, _| {}).await.unwrap_err().to_string();
    assert_eq!(error.matches("its checksum is").count(), 2, "{error}");

    bed.put("path/kubectl", &approved);
    let found = bed.sources.pinned(&pins, &|_, _| {}).await.unwrap();
    assert!(found[&Program::Kubectl].path.ends_with("path/kubectl"));
}

#[tokio::test]
async fn kubernetes_programs_share_one_version() {
    let bed = Bed::new();
    bed.put("folder/kube-apiserver", &script("1.33.4"));
    bed.put("folder/kube-scheduler", &script("1.34.3"));
    bed.put("path/kube-scheduler", &script("1.33.4"));
    let programs = [Program::KubeApiserver, Program::KubeScheduler];
    let found =
        bed.sources.choose(&programs, Versions::default(), OldEtcd::Refused, &|_, _| {}).await.unwrap();
    assert!(found.values().all(|artifact| artifact.pin.version == Version::new(1, 33, 4)));
}

#[tokio::test]
async fn a_bundle_for_another_architecture_serves_with_nothing_else_at_hand() {
    let bed = Bed::new();
    let is_amd64 = Architecture::NATIVE == Architecture::Amd64;
    let (foreign, machine) = if is_amd64 { (Architecture::Arm64, 0xb7) } else { (Architecture::Amd64, 0x3e) };
    let program = [&b"\x7fELF"[..], &[0; 14], &[machine, 0]].concat();
    let path = format!("/v{}/bin/linux/{foreign}/kubelet", kubernetes());
    bed.page(&format!("{path}.sha256"), Digest::of(&program).to_string().as_bytes(), 64);
    bed.page(&path, &program, program.len());
    let choose = async || {
        bed.sources
            .choose_for(foreign, &[Program::Kubelet], &mut Versions::default(), Standard::ANY, &|_, _| {})
            .await
    };
    let fetched = choose().await.unwrap();

    let [archive, image, folder] = ["site.tar", "pause.tar", "folder"].map(|name| bed.dir.path().join(name));
    fs::write(&image, "layers").unwrap();
    let pack = || {
        let kubelet = Entry::program(foreign, fetched[&Program::Kubelet].clone());
        bundle::write(&archive, vec![kubelet, Entry::image(foreign, image.clone())])
    };
    pack().await.unwrap();
    assert!(pack().await.is_err(), "no file is overwritten");
    tar::Archive::new(fs::File::open(&archive).unwrap()).unpack(&folder).unwrap();
    bed.pages.lock().unwrap().clear();
    fs::remove_dir_all(&bed.sources.cache).unwrap();
    assert_eq!(pins(&choose().await.unwrap()), pins(&fetched));
    let images = bed.sources.images(foreign).await.unwrap();
    assert_eq!(Vec::from_iter(images.into_keys()), [Digest::of(b"layers")]);

    fs::write(folder.join("kubelet"), &program).unwrap();
    assert!(bed.choose(Program::Kubelet, OldEtcd::Refused).await.unwrap_err().contains("is not built for"));
}

#[tokio::test]
async fn real_hosts_get_an_unmaintained_etcd_only_by_name() {
    let bed = Bed::new();
    bed.put("path/etcd", &script("3.4.23"));
    assert!(bed.choose(Program::Etcd, OldEtcd::Refused).await.unwrap_err().contains("no longer maintained"));
    let named = Versions { etcd: Some(Version::new(3, 4, 23)), ..Versions::default() };
    bed.sources.choose(&[Program::Etcd], named, OldEtcd::Refused, &|_, _| {}).await.unwrap();
}

#[tokio::test]
async fn the_runtime_is_downloaded_once_and_serves_from_a_bundle() {
    for architecture in [Architecture::Amd64, Architecture::Arm64] {
        let bed = Bed::new();
        bed.publish_runtime(architecture);
        let fetched = bed.runtime(architecture, "1.36.4", None).await.unwrap();
        assert!(fetched.values().map(|pin| pin.version).eq(RuntimePart::ALL.map(default_runtime)));
        bed.pages.lock().unwrap().clear();
        let cached = bed.sources.runtime(architecture, Version::new(1, 36, 4), None, &|_, _| {}).await;

        let entries = cached.unwrap().into_iter().map(|(part, at)| Entry::runtime(architecture, part, at));
        let archive = bed.dir.path().join("site.tar");
        bundle::write(&archive, entries.collect()).await.unwrap();
        tar::Archive::new(fs::File::open(&archive).unwrap()).unpack(bed.dir.path().join("folder")).unwrap();
        fs::remove_dir_all(&bed.sources.cache).unwrap();
        assert_eq!(bed.runtime(architecture, "1.36.4", None).await.unwrap(), fetched);
        assert_eq!(bed.runtime(architecture, "1.36.4", Some(&fetched)).await.unwrap(), fetched);
    }
}

#[tokio::test]
async fn a_containerd_that_does_not_suit_is_passed_over_unless_it_is_pinned() {
    let (bed, native) = (Bed::new(), Architecture::NATIVE);
    for version in ["1.7.24", "2.1.9"] {
        bed.put(&format!("folder/containerd-static-{version}-linux-{native}.tar.gz"), version);
    }
    bed.put(&format!("folder/cni-plugins-linux-{native}-v1.9.1.tgz"), "plugins");
    bed.put("folder/runc", "#!/bin/sh\necho runc version 1.3.6+ds1; echo spec: 1.2.1\n");
    let pins = bed.runtime(native, "1.33.4", None).await.unwrap();
    assert_eq!(Vec::from_iter(pins.values().map(|pin| pin.version.to_string())), ["2.1.9", "1.3.6", "1.9.1"]);

    let error = bed.runtime(native, "1.36.4", None).await.unwrap_err();
    assert!(error.contains("it is 2.1.9, and Kubernetes 1.36.4 takes containerd 2.2.0+ or 2.3.0"), "{error}");
    assert_eq!(bed.runtime(native, "1.36.4", Some(&pins)).await.unwrap(), pins);
    bed.publish_runtime(native);
    let newer = bed.runtime(native, "1.36.4", None).await.unwrap();
    assert_eq!(newer[&RuntimePart::Containerd].version, default_runtime(RuntimePart::Containerd));
}

#[tokio::test]
async fn a_runtime_that_misses_its_published_or_pinned_checksum_is_never_kept() {
    let (bed, native, runc) = (Bed::new(), Architecture::NATIVE, default_runtime(RuntimePart::Runc));
    bed.publish_runtime(native);
    let pins = RuntimePins::from([(RuntimePart::Runc, Pin { version: runc, sha256: Digest::of(b"other") })]);
    assert!(bed.runtime(native, "1.36.4", Some(&pins)).await.unwrap_err().contains("its checksum is"));
    bed.page(&format!("/opencontainers/runc/releases/download/v{runc}/runc.{native}"), b"rot", 3);
    assert!(bed.runtime(native, "1.36.4", None).await.unwrap_err().contains("published checksum"));
    assert!(!bed.sources.cache.join("programs/runc").exists());
}

#[tokio::test]
async fn real_hosts_get_a_maintained_release_unless_the_user_chooses_another() {
    for (program, old, default, why, good) in [
        (Program::Kubectl, "1.34.3", kubernetes(), "no longer maintained", "1.35.8"),
        (Program::Etcd, "3.5.32", etcd(), "lacks the security fix of 3.5.33", "3.5.33"),
        (Program::Kubectl, "1.99.0", kubernetes(), "is used by default", "1.37.0"),
        (Program::Etcd, "3.6.14", etcd(), "no version after 3.5 is used by default", "3.5.33"),
    ] {
        let (bed, unnamed, build) = (Bed::new(), Versions::default(), script(old));
        let cached = format!("cache/programs/{program}/{old}_{}", Digest::of(build.as_bytes()));
        for path in [&cached, &format!("path/{program}"), "packaged"] {
            bed.put(path, &build);
        }
        // This client has only the one binary, whatever it is asked for.
        let copy =
            format!("mkdir -p \"$8/bin\" && cp {}/packaged \"$8/bin/{program}\"", bed.dir.path().display());
        bed.put("path/mamba", &format!("#!/bin/sh\n{copy}\n"));
        let error = bed.for_real_hosts(program, unnamed).await.unwrap_err();
        assert_eq!(error.matches(why).count(), 3, "{error}");
        assert_eq!(bed.version(program).await, old, "the lab and the embedded API take what they find");
        let named = Versions { kubernetes: old.parse().ok(), etcd: old.parse().ok(), ..unnamed };
        assert_eq!(bed.for_real_hosts(program, named).await.unwrap(), old);

        bed.put(&format!("path/{program}"), &script(good));
        assert_eq!(bed.for_real_hosts(program, unnamed).await.unwrap(), good);
        bed.put(&format!("path/{program}"), &build);
        bed.publish_etcd();
        bed.publish_kubectl(&script(&kubernetes()));
        assert_eq!(bed.for_real_hosts(program, unnamed).await.unwrap(), default);
        bed.put(&format!("folder/{program}"), &build);
        assert_eq!(bed.for_real_hosts(program, unnamed).await.unwrap(), old);
    }
}

#[tokio::test]
async fn a_build_is_asked_only_for_plain_names_that_it_has_not_been_seen_to_have() {
    let (bed, asked) = (Bed::new(), Mutex::new(Vec::new()));
    let pin = Pin { version: Version::new(1, 34, 3), sha256: Digest::of(b"") };
    let run = |arguments: Vec<String>| {
        asked.lock().unwrap().push(arguments.join(" "));
        async { Ok::<_, ()>("unknown flag: --quorate-checks-flags".to_owned()) }
    };
    let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();
    assert_eq!(bed.sources.unknown_flags(pin, &names(&["v"]), run).await, Ok(Some(Vec::new())));
    let unknown = bed.sources.unknown_flags(pin, &names(&["", "v", "a b", "port"]), run).await;
    assert_eq!(Vec::from_iter(unknown.unwrap().unwrap().into_iter().map(|flag| flag.name)), ["", "a b"]);
    let expected = ["--v=0 --quorate-checks-flags=0", "--port=0 --quorate-checks-flags=0", "--help"];
    assert_eq!(*asked.lock().unwrap(), expected);
    assert!(bed.sources.has_flags(pin, &names(&["v", "port"])));
    assert!(!bed.sources.has_flags(pin, &names(&["a b"])));
}
