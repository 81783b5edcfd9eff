//! The lab's own life. Every test's lab also checks, as it ends, that `lab down` leaves nothing behind.

use std::fs;

use crate::support::{Lab, Load, column, items};

#[test]
fn labs_run_side_by_side_and_end_apart() {
    let (first, second) = (Lab::sharing(Load::Light), Lab::home(None));
    // Two at once, as when a script and a person both start it.
    for start in [second.start("lab up", ""), second.start("lab up", "")] {
        start.finish().exits(0).says("still running");
    }
    let [ours, theirs] = [&first, &second].map(|lab| column(&lab.json("hosts")["hosts"], "address"));
    assert!(
        ours.len() == 12
            && ours.iter().all(|address| address.starts_with("127.") && !theirs.contains(address))
    );

    // The other lab's hosts have the same names, but they are not this home's to run.
    let other = second.run("lab kubeconfig").exits(0).stdout;
    fs::copy(other.trim_end(), first.path("other")).unwrap();
    first.run("bootstrap edge --yes --kubeconfig other").exits(3).says("reached only in this machine's lab");

    drop(second);
    let before = first.state();
    first.run("lab up").exits(0);
    assert_eq!(first.state(), before);
    assert_eq!(items(&first.json("hosts")["hosts"]).len(), 12);

    first.run("lab stop").exits(0);
    first.run("hosts").exits(1).says("quorate lab up");
}

#[test]
fn a_folder_named_lab_that_is_not_one_is_left_alone() {
    let lab = Lab::home(None);
    fs::create_dir(lab.path("lab")).unwrap();
    fs::write(lab.path("lab/thesis"), "years of work").unwrap();
    lab.run("lab up").exits(3).says("not a lab's");
    lab.run("lab down").exits(0).says("There is no lab");
    fs::remove_file(lab.path("lab/thesis")).unwrap();
    fs::remove_dir(lab.path("lab")).unwrap();
}
