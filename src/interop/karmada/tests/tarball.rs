//! Reading the CRDs of a release.

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

fn packed(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        archive.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn a_tarball_gives_its_bases_by_name() {
    let mut generated = crd("b.example");
    generated["status"] = json!({"conditions": []});
    let tarball = packed(&[
        ("crds/bases/one/b.yaml", &generated.to_string()),
        ("crds/bases/two/._a.yaml", "\0\u{5}"),
        ("crds/bases/two/a.yaml", &crd("a.example").to_string()),
        ("crds/patches/webhook.yaml", "caBundle: {{caBundle}}"),
        ("crds/kustomization.yaml", "resources: []"),
    ]);
    assert_eq!(crds(&tarball).unwrap(), ["a.example", "b.example"].map(crd));
    for (tarball, expected) in [
        (b"<html>".to_vec(), "cannot be read as a .tar.gz"),
        (tarball[..tarball.len() / 2].to_vec(), "cannot be read as a .tar.gz"),
        (packed(&[("README", "")]), "has no CRDs"),
        (packed(&[("crds/bases/a.yaml", "a: 1\nb: [")]), "crds/bases/a.yaml:"),
        (packed(&[("crds/bases/a.yaml", "[1]")]), "crds/bases/a.yaml:1: this is not"),
        (packed(&[("large", &" ".repeat(33 << 20))]), "unpacks to more than"),
    ] {
        let error = crds(&tarball).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
