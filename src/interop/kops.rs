//! The labels by which kOps marks an etcd volume, on each cloud.

use crate::model::etcd::discovery::{Disk, Location, MemberSpec, Owner};
use crate::model::spec::selector::Labels;

const GCE_CLUSTER: &str = "k8s-io-cluster-name";
const GCE_ETCD: &str = "k8s-io-etcd-";
const CLUSTER: &str = "KubernetesCluster";
const OWNED_BY: &str = "kubernetes.io/cluster/";
/// Azure allows no slash in a key.
const ETCD: [&str; 2] = ["k8s.io/etcd/", "k8s.io_etcd_"];
const ROLE: [&str; 3] = ["k8s-io-role-", "k8s.io/role/", "k8s.io_role_"];
const CONTROL_PLANE: [&str; 3] = ["master", "control-plane", "control_plane"];

pub fn disk(location: Location, labels: &Labels) -> Disk {
    let named = |key: &str, dashed| Some(Owner { name: labels.get(key)?.clone(), dashed });
    let mut owners = labels.iter().filter(|(_, value)| *value == "owned");
    let owned = owners.find_map(|(key, _)| key.strip_prefix(OWNED_BY));
    let owned = owned.map(|name| Owner { name: name.to_owned(), dashed: false });
    let spec = |(key, value): (&String, &String)| {
        let (etcd, spec) = match key.strip_prefix(GCE_ETCD) {
            Some(etcd) => (etcd, gce_spec(value)),
            None => (ETCD.iter().find_map(|prefix| key.strip_prefix(prefix))?, value.parse()),
        };
        let spec = if etcd.is_empty() { Err("it names no etcd cluster".to_owned()) } else { spec };
        Some((etcd.to_owned(), spec.map_err(|why| format!("the label {key} is malformed: {why}"))))
    };
    let is_role = |key: &String| {
        ROLE.iter().filter_map(|prefix| key.strip_prefix(prefix)).any(|role| CONTROL_PLANE.contains(&role))
    };
    Disk {
        location,
        owner: named(GCE_CLUSTER, true).or_else(|| named(CLUSTER, false)).or(owned),
        has_role: labels.keys().any(is_role),
        specs: labels.iter().filter_map(spec).collect(),
    }
}

fn gce_spec(value: &str) -> Result<MemberSpec, String> {
    let spec =
        decode(value).ok_or_else(|| format!("{value:?} is not encoded text")).and_then(|it| it.parse());
    spec.map_err(|why| format!("{why} (a/a,b,c is written {})", encode("a/a,b,c")))
}

/// Every byte but `a-z` and `0-9` becomes a dash and two hexadecimal digits.
fn encode(text: &str) -> String {
    let byte = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' => char::from(byte).to_string(),
        _ => format!("-{byte:02x}"),
    };
    text.bytes().map(byte).collect()
}

fn decode(label: &str) -> Option<String> {
    let (mut bytes, mut rest) = (Vec::new(), label.as_bytes());
    while let [first, after @ ..] = rest {
        rest = after;
        // kOps decodes with URL query rules, after turning each dash into a percent sign.
        match first {
            b'-' | b'%' => {
                let digits;
                (digits, rest) = rest.split_at_checked(2)?;
                bytes.extend(hex::decode(digits).ok()?);
            }
            b'+' => bytes.push(b' '),
            other => bytes.push(*other),
        }
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_codec_gives_kops_values() {
        for (plain, encoded) in [
            ("a/a,b,c", "a-2fa-2cb-2cc"),
            ("a/a", "a-2fa"),
            ("etcd-1/etcd-1", "etcd-2d1-2fetcd-2d1"),
            ("A.b", "-41-2eb"),
            ("é", "-c3-a9"),
            ("", ""),
        ] {
            assert_eq!((encode(plain).as_str(), decode(encoded).as_deref()), (encoded, Some(plain)));
        }
        for (label, plain) in [("a-2Fa", "a/a"), ("a_b", "a_b"), ("a+b", "a b")] {
            assert_eq!(decode(label).as_deref(), Some(plain));
        }
        for label in ["a-", "a-2", "a-zz", "us-east", "-+1", "-é"] {
            assert_eq!(decode(label), None, "{label}");
        }
    }

    #[test]
    fn any_text_survives_the_round_trip_as_a_valid_label() {
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..random.usize(..24))
                .map(|_| if random.bool() { random.char('\0'..='\x7f') } else { random.char(..) })
                .collect();
            let label = encode(&text);
            let is_valid = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            assert!(is_valid, "seed {seed}");
            assert_eq!(decode(&label).as_ref(), Some(&text), "seed {seed}");
            // Text that was never encoded may be refused, but what is accepted must be stable.
            if let Some(plain) = decode(&text) {
                assert_eq!(decode(&encode(&plain)), Some(plain), "seed {seed}");
            }
        }
    }
}
