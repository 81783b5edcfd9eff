//! Enforces read-only mode beneath every request.

use http::{Method, Request, header};

use crate::drivers::access::{Access, ReadOnly};

pub fn admit<B>(access: Access, request: Request<B>) -> Result<Request<B>, ReadOnly> {
    if !is_read(&request) {
        access.writable()?;
    }
    Ok(request)
}

/// GET is not enough: exec, attach and port-forward are GETs, and a proxy passes them on.
fn is_read<B>(request: &Request<B>) -> bool {
    let segments: Vec<&str> = request.uri().path().split('/').collect();
    let reaches_through = match segments.as_slice() {
        ["", "api", _, "namespaces", _, _, _, subresource, ..]
        | ["", "api", _, "nodes", _, subresource, ..] => {
            ["exec", "attach", "portforward", "proxy"].contains(subresource)
        }
        _ => false,
    };
    request.method() == Method::GET && !reaches_through && !request.headers().contains_key(header::UPGRADE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn read_only_admits_only_plain_reads() {
        for (method, path, admitted) in [
            ("GET", "/apis/metal3.io/v1alpha1/baremetalhosts?watch=true", true),
            ("GET", "/api/v1/namespaces/proxy/secrets/exec", true),
            ("GET", "/api/v1/namespaces/a/pods/b/exec?command=true", false),
            ("GET", "/api/v1/nodes/a/proxy/run", false),
            ("POST", "/api/v1/namespaces/a/secrets", false),
            ("PATCH", "/api/v1/namespaces/a/secrets/b", false),
            ("PUT", "/api/v1/namespaces/a/secrets/b", false),
            ("DELETE", "/api/v1/namespaces/a/secrets/b", false),
        ] {
            let request = || Request::builder().method(method).uri(path).body(()).unwrap();
            assert_eq!(admit(Access::ReadOnly, request()).is_ok(), admitted, "{method} {path}");
            assert!(admit(Access::ReadWrite, request()).is_ok());
        }
    }
}
