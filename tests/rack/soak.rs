//! Clusters are built, mended, upgraded and restored while faults strike, with a client writing.
//! `QUORATE_SOAK_SEED` chooses the faults and the steps after which they strike.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::bed::{ENDPOINT, Rack, boot_fillable, cluster, each, etcd_version, host, supplied};
use crate::mending::has_members;
use crate::support::{Background, Output, Writer, column, eventually, items};

const HOSTS: [&str; 4] = ["node-1", "node-2", "node-3", "node-4"];
/// Long enough for etcd to elect another leader, and for the address to move.
const OUTAGE: Duration = Duration::from_secs(8);
/// How often a command may fail once the faults are over.
const ATTEMPTS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    PowerLoss,
    Partition,
    FullDisk,
    EngineKilled,
    ApiRestart,
}

const FAULTS: [Fault; 5] =
    [Fault::PowerLoss, Fault::Partition, Fault::FullDisk, Fault::EngineKilled, Fault::ApiRestart];

struct Soak {
    rack: Rack,
    rng: Rng,
    /// Every kind strikes once before any strikes again.
    deck: Vec<Fault>,
    struck: BTreeMap<Fault, usize>,
    writes: usize,
}

fn spec(kubernetes: &str, etcd: &str) -> String {
    let spec = json!({
        "roles": {"controlPlane": {"active": 3, "standby": 1, "spreadBy": "rack"}},
        "endpoint": {"virtualAddress": "192.0.2.100"},
        "versions": {"kubernetes": kubernetes, "etcd": etcd},
        "components": [{"name": "dns", "enabled": false}],
    });
    cluster("edge", spec).to_string()
}

impl Soak {
    fn new() -> Self {
        let seed = std::env::var("QUORATE_SOAK_SEED").map_or(0, |seed| seed.parse().unwrap());
        let rack = Rack::new();
        each(&[1, 2, 3, 4], |number| {
            boot_fillable("debian-13-installed", HOSTS[number - 1], &[&format!("192.0.2.1{number}/24")]);
        });
        rack.import("name,address,rack\nnode-1,192.0.2.11,r1\nnode-2,192.0.2.12,r2\nnode-3,192.0.2.13,r3\nnode-4,192.0.2.14,r1\n");
        Self { rack, rng: Rng::with_seed(seed), deck: Vec::new(), struck: BTreeMap::new(), writes: 0 }
    }

    fn strike(&mut self, engine: &Background, victims: &[&str]) {
        if self.deck.is_empty() {
            self.deck = FAULTS.into();
            self.rng.shuffle(&mut self.deck);
        }
        let (fault, victim) = (self.deck.remove(0), victims[self.rng.usize(..victims.len())]);
        println!("  {fault:?}, with {victim} as the victim if it takes one");
        let link = |state| {
            let mut ip = Command::new("ip");
            ip.args(["link", "set", victim, state]);
            Output::of(ip, "")
        };
        let for_a_while = |begun: Output, end: &dyn Fn() -> Output| {
            begun.exits(0);
            std::thread::sleep(OUTAGE);
            end().exits(0);
        };
        match fault {
            Fault::PowerLoss => for_a_while(host(&["off", victim]), &|| host(&["on", victim])),
            Fault::Partition => for_a_while(link("down"), &|| link("up")),
            Fault::FullDisk => for_a_while(host(&["fill", victim]), &|| host(&["unfill", victim])),
            Fault::ApiRestart => for_a_while(self.rack.run("lab stop"), &|| self.rack.run("lab up")),
            Fault::EngineKilled => engine.signal(Signal::KILL),
        }
        *self.struck.entry(fault).or_default() += 1;
    }

    fn plans(&self) -> Vec<Value> {
        items(&eventually("the plans", || self.rack.run("plans -o json").succeeded()).json()["plans"]).into()
    }

    /// Gives a command, and resumes its plan or gives it again until it is done. `programs` is the folder of builds.
    fn see_through(&mut self, command: &str, programs: &str, mut faults: usize, victims: &[&str]) {
        let (earlier, began) = (self.plans().len(), Instant::now());
        let (mut next, mut failures) = (command.to_owned(), 0);
        loop {
            let mut quorate = self.rack.command(&next);
            quorate.env("QUORATE_BINARIES", supplied(programs));
            let (mut engine, mut steps, had_faults) = (Background::start(quorate, ""), 0, faults);
            while faults > 0 {
                let wanted = steps + self.rng.usize(2..12);
                let reached = eventually("more steps", || match engine.progress() {
                    Some(done) if done < wanted => Err(format!("{done} of {wanted}")),
                    reached => Ok(reached),
                });
                let Some(done) = reached else { break };
                self.strike(&engine, victims);
                (steps, faults) = (done, faults - 1);
            }
            let ended = engine.finish();
            if ended.code == Some(0) {
                return println!("{command}: {:.0?}", began.elapsed());
            }
            let why = ended.stderr.lines().rfind(|line| line.starts_with("error: "));
            println!("  {next}: {}", why.unwrap_or("it was killed, or left a host out"));
            failures += usize::from(faults == had_faults);
            assert!(failures < ATTEMPTS, "it does not get through:\n{}{}", ended.stdout, ended.stderr);
            let newest = self.plans().split_off(earlier).pop().filter(|_| ended.code != Some(3));
            next = match newest {
                Some(plan) if plan["phase"] == "done" => return,
                Some(plan) => format!("resume {} --confirm edge", plan["name"].as_str().unwrap()),
                None => command.into(),
            };
        }
    }

    fn is_healthy_with(&self, members: [u8; 3]) -> String {
        eventually("a healthy cluster", || self.rack.run("status edge").succeeded());
        has_members(&self.rack, members)
    }

    /// Gives a client that has been writing since the bootstrap ended, and etcd's cluster id.
    fn build_and_mend(&mut self, programs: &str, faults: usize) -> (Writer, String) {
        self.see_through("bootstrap -f edge.json --yes", programs, faults + 1, &HOSTS[..3]);
        self.rack.save_kubeconfig("edge");
        let id = self.is_healthy_with([1, 2, 3]);
        let writer = Writer::start(&self.rack.lab, vec![ENDPOINT.into()]);
        self.see_through("replace edge node-1 --yes", programs, faults, &HOSTS);
        assert_eq!(self.is_healthy_with([2, 3, 4]), id);
        (writer, id)
    }

    fn live_a_whole_life(&mut self) {
        self.rack.write("edge.json", &spec("1.33.4", "3.4.23"));
        let (writer, id) = self.build_and_mend("older", 3);
        // The replaced host becomes the standby, with the builds that the cluster still runs.
        self.see_through("apply edge --yes", "older", 1, &HOSTS);
        let etcd = etcd_version();
        self.see_through(
            &format!("upgrade edge --kubernetes 1.34.3 --etcd {etcd} --yes"),
            "programs",
            5,
            &HOSTS[1..],
        );
        assert_eq!(self.is_healthy_with([2, 3, 4]), id);
        let members = self.rack.run("etcd members edge -o json").exits(0).json();
        assert_eq!(column(&members["members"], "version"), [etcd.as_str(); 3]);
        let written = writer.lost_nothing(&self.rack.lab);

        self.rack.run("etcd backup edge --yes").exits(0);
        let first = written.acknowledged.first().unwrap();
        self.rack.kubectl(&format!("delete --raw /api/v1/namespaces/default/configmaps/{first}")).exits(0);
        self.see_through("etcd restore edge --yes --confirm edge", "programs", 3, &HOSTS[1..]);
        assert_ne!(self.is_healthy_with([2, 3, 4]), id);
        written.assert_kept(&self.rack.lab);
        self.writes += written.acknowledged.len();
        self.rack.run("destroy edge --yes --confirm edge").exits(0);
    }

    fn report(&self) {
        println!("{} writes checked, none lost; faults: {:?}", self.writes, self.struck);
        assert_eq!(Vec::from_iter(self.struck.keys().copied()), FAULTS, "some fault never struck");
    }
}

#[test]
fn a_bootstrap_and_a_replacement_get_through_one_of_each_fault() {
    let mut soak = Soak::new();
    soak.rack.write("edge.json", &spec("1.34.3", &etcd_version()));
    let (writer, _) = soak.build_and_mend("programs", 2);
    soak.writes = writer.lost_nothing(&soak.rack.lab).acknowledged.len();
    soak.report();
}

#[test]
#[ignore = "it takes over twenty minutes"]
fn twenty_minutes_of_faults_lose_no_write() {
    let (mut soak, began) = (Soak::new(), Instant::now());
    while began.elapsed() < Duration::from_mins(20) {
        soak.live_a_whole_life();
    }
    soak.report();
}
