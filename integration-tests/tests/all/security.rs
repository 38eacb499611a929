//! Every way of authenticating, and the least rights, on a real broker with an authoriser.

use flowseer_schemas::topics::Topic;

use crate::collect::start_collect;
use crate::harness::brokers::Broker;
use crate::harness::kafka::Kafka;
use crate::harness::{Sandbox, free_port, repository, succeed, wait_until};

/// Neither a number nor valid TOML, and easy to find in a log.
const PASSWORD: &str = "007[hunter2";

/// An authority with a certificate for the broker and one for a client, and a stranger with its own.
fn make_certificates(folder: &Sandbox) {
    let openssl = |arguments: &str| succeed(&mut folder.program("openssl", arguments));
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2";
    for name in ["ca", "stranger"] {
        openssl(&format!("{new} -noenc -subj /CN={name} -keyout {name}.key -out {name}.pem"));
    }
    let signed = format!("{new} -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE");
    openssl(&format!(
        "{signed} -noenc -subj /CN=broker -addext subjectAltName=DNS:localhost -keyout broker.key -out broker.pem"
    ));
    openssl(&format!("{signed} -passout pass:{PASSWORD} -subj /CN=admin -keyout client.key -out client.pem"));
    folder.write("keystore.pem", folder.read("broker.key") + &folder.read("broker.pem"));
}

struct Secured {
    broker: Broker,
    certificates: Sandbox,
    tls: u16,
    mutual: u16,
    sasl_tls: u16,
    sasl_plain_text: u16,
}

impl Secured {
    fn start() -> Option<Self> {
        let certificates = Sandbox::new();
        let [open, controller, tls, mutual, sasl_tls, sasl_plain_text] = [(); 6].map(|()| free_port());
        make_certificates(&certificates);
        let listeners = |host: &str| {
            format!(
                "OPEN://127.0.0.1:{open},TLS://{host}:{tls},MUTUAL://{host}:{mutual},LOGIN://{host}:{sasl_tls},BARE://{host}:{sasl_plain_text}"
            )
        };
        let users: String = [
            "admin",
            "collect",
            "produce",
            "aggregate",
            "devices",
            "rates",
            "loads",
            "deploy",
            "backtest",
            "serve",
            "nobody",
        ]
        .map(|user| format!(" user_{user}=\"{PASSWORD}\""))
        .concat();
        let mut properties = format!(
            "node.id=1
            controller.quorum.voters=1@127.0.0.1:{controller}
            listeners={},CONTROLLER://127.0.0.1:{controller}
            advertised.listeners={}
            listener.security.protocol.map=OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT,TLS:SSL,MUTUAL:SSL,LOGIN:SASL_SSL,BARE:SASL_PLAINTEXT
            inter.broker.listener.name=OPEN
            ssl.keystore.type=PEM
            ssl.keystore.location={}
            ssl.truststore.type=PEM
            ssl.truststore.location={}
            listener.name.mutual.ssl.client.auth=required
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS;User:admin;User:CN=admin\n",
            listeners("127.0.0.1"),
            listeners("localhost"),
            certificates.path("keystore.pem").display(),
            certificates.path("ca.pem").display(),
        );
        for listener in ["login", "bare"] {
            let module = |mechanism: &str, module: &str, options: &str| {
                format!(
                    "listener.name.{listener}.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{module} required{options};\n"
                )
            };
            properties += &module("plain", "plain.PlainLoginModule", &users);
            properties.extend(
                ["scram-sha-256", "scram-sha-512"]
                    .map(|mechanism| module(mechanism, "scram.ScramLoginModule", "")),
            );
        }
        let scram = ["256", "512"]
            .map(|bits| format!("--add-scram SCRAM-SHA-{bits}=[name=admin,password={PASSWORD}]"))
            .join(" ");
        let mut broker = Broker::formatted(Sandbox::new(), open, &properties, &scram)?;
        broker.start();
        broker.wait_until_up();
        Some(Self { broker, certificates, tls, mutual, sasl_tls, sasl_plain_text })
    }

    /// A client of the listener on `port`. A setting that ends in `_file` names one of the certificates' files.
    fn client(&self, port: u16, settings: &[(&str, &str)]) -> Sandbox {
        let mut sandbox = Sandbox::new();
        sandbox
            .set("kafka.brokers", &format!("localhost:{port}"))
            .set("kafka.connect_timeout", "4s")
            .set("kafka.client.broker_address_family", "v4");
        for (name, value) in settings {
            let value = if name.ends_with("_file") {
                self.certificates.path(value).display().to_string()
            } else {
                (*value).to_owned()
            };
            sandbox.set(&format!("kafka.{name}"), &value);
        }
        sandbox
    }
}

const CA: (&str, &str) = ("tls.ca_file", "ca.pem");

fn login<'a>(mechanism: &'a str, user: &'a str, password: &'a str) -> [(&'a str, &'a str); 4] {
    [CA, ("sasl.mechanism", mechanism), ("sasl.username", user), ("sasl.password", password)]
}

fn each_way_works(secured: &Secured) {
    secured.certificates.write("password", format!("{PASSWORD}\n"));
    let mutual = [
        CA,
        ("tls.certificate_file", "client.pem"),
        ("tls.key_file", "client.key"),
        ("tls.key_password_file", "password"),
    ];
    let from_file = [
        ("tls.enabled", "false"),
        ("sasl.mechanism", "scram-sha-512"),
        ("sasl.username", "admin"),
        ("sasl.password_file", "password"),
    ];
    let ways: [(_, &[_]); _] = [
        (secured.tls, &[CA]),
        (secured.mutual, &mutual),
        (secured.sasl_tls, &login("PLAIN", "admin", PASSWORD)),
        (secured.sasl_tls, &login("SCRAM-SHA-256", "admin", PASSWORD)),
        (secured.sasl_tls, &login("SCRAM-SHA-512", "admin", PASSWORD)),
        (secured.sasl_plain_text, &from_file),
    ];
    for (number, (port, settings)) in ways.into_iter().enumerate() {
        let mut client = secured.client(port, settings);
        client
            .set("kafka.prefix", &format!("way-{number}"))
            .set("metrics.listen", "127.0.0.1:0")
            .set("kafka.client.debug", "security,conf");
        client.environment("RUST_LOG", "trace").run("generate --duration 20s");
        let mut run = client.start("run --role aggregate");
        run.wait_for("working on", 1);
        wait_until("it has committed", || run.metric("records_total") > Some(0.0));
        assert!(!(run.get("/metrics").1 + &run.stop()).contains("hunter2"));
    }
}

fn each_mistake_is_named(secured: &Secured) {
    let stranger = [CA, ("tls.certificate_file", "stranger.pem"), ("tls.key_file", "stranger.key")];
    let wrong_key_password = [
        CA,
        ("tls.certificate_file", "client.pem"),
        ("tls.key_file", "client.key"),
        ("tls.key_password", "hunter2?"),
    ];
    let by_address = format!("127.0.0.1:{}", secured.tls);
    let mistakes: [(_, &[_], &[_]); _] = [
        (secured.sasl_tls, &login("PLAIN", "admin", "hunter2?"), &["refused the login", "kafka.sasl"]),
        (secured.sasl_tls, &login("SCRAM-SHA-256", "admin", "hunter2?"), &["refused the login"]),
        (secured.tls, &[("tls.ca_file", "stranger.pem")], &["TLS", "certificate verify failed"]),
        (secured.tls, &[CA, ("brokers", &by_address)], &["TLS", "certificate verify failed"]),
        (secured.mutual, &stranger, &["kafka.tls"]),
        (secured.mutual, &[CA], &["kafka.tls"]),
        (secured.mutual, &wrong_key_password, &["ssl.key.location"]),
        (secured.tls, &[], &["kafka.tls"]),
        (secured.tls, &[("tls.ca_file", "absent.pem")], &["kafka.tls.ca_file", "No such file"]),
        (secured.sasl_plain_text, &login("PLAIN", "admin", PASSWORD), &["kafka.tls"]),
        (secured.tls, &[CA, ("client.sasl_pasword", PASSWORD)], &["kafka.client", "sasl.pasword"]),
        (secured.tls, &[CA, ("client.linger_ms", "hunter2")], &["kafka.client", "linger.ms"]),
        (
            secured.tls,
            &[CA, ("client.isolation_level", "read_uncommitted")],
            &["isolation.level", "exactly-once"],
        ),
    ];
    for (port, settings, phrases) in mistakes {
        let log = secured.client(port, settings).refuses("generate", phrases);
        println!("{}", log.trim());
        assert!(!log.contains("hunter2"), "{log}");
    }
    let sandbox = Sandbox::new();
    for toml in
        [format!("[kafka.sasl]\npassword = {PASSWORD}"), format!("[kafka.sasl]\npassword = ['{PASSWORD}']")]
    {
        sandbox.write("flowseer.toml", toml);
        assert!(!sandbox.refuses("--config flowseer.toml run", &["flowseer.toml"]).contains("hunter2"));
    }
}

/// Grants what the table in docs/security.md lists, and no more.
fn grant_documented_rights(secured: &Secured) {
    let manual = std::fs::read_to_string(repository().join("docs/security.md")).unwrap();
    let rows = manual
        .lines()
        .map(|line| line.split('|').map(str::trim).collect::<Vec<_>>())
        .filter(|cells| cells.len() == 7 && cells[1].starts_with('`'));
    let mut grants = Vec::new();
    for cells in rows {
        let names = |cell: &str| cell.split('`').skip(1).step_by(2).map(str::to_owned).collect::<Vec<_>>();
        let grant = |operation: &str, kind: &str, resources: Vec<String>| {
            let resources: String =
                resources.iter().map(|resource| format!(" --{kind} flowseer.{resource}")).collect();
            (!resources.is_empty()).then(|| {
                format!("--allow-principal User:{} --operation {operation}{resources}", names(cells[1])[0])
            })
        };
        let versioned = |topic: String| if topic.ends_with(".v2") { topic } else { topic + ".v1" };
        let topics = |cell| names(cell).into_iter().map(versioned).collect::<Vec<_>>();
        grants.extend(grant("Read", "topic", topics(cells[2])));
        grants.extend(grant("Write", "topic", topics(cells[3])));
        grants.extend(grant(
            if cells[4].contains("Describe") { "Describe" } else { "Read" },
            "group",
            names(cells[4]),
        ));
        grants.extend(grant("Write --resource-pattern-type prefixed", "transactional-id", names(cells[5])));
    }
    for grant in grants {
        let tool = format!(
            "org.apache.kafka.tools.AclCommand --bootstrap-server {} --add {grant}",
            secured.broker.address
        );
        succeed(&mut secured.broker.java(&tool));
    }
}

fn the_documented_rights_suffice(secured: &Secured) {
    let user = |name| secured.client(secured.sasl_tls, &login("PLAIN", name, PASSWORD));
    grant_documented_rights(secured);
    user("rates").refuses(
        "run --role rates",
        &["refused to create", "--topic flowseer.rates-state.v1 --partitions 1", "cleanup.policy=compact"],
    );
    crate::live::start_run(&user("admin")).stop();
    user("nobody").refuses("run --role rates", &["flowseer.rates.v1", "authorization failed"]);

    ["aggregate", "devices", "rates", "loads"]
        .iter()
        .for_each(|role| _ = user(role).run(&format!("check --role {role}")));
    let lacking = user("aggregate").fails("check --role rates");
    for right in [
        "Read on the topic flowseer.rate-counts.v1",
        "the group flowseer.rates",
        "ids that start with flowseer.rates.",
    ] {
        assert!(
            lacking.contains(right) && !lacking.contains("Write on the topic flowseer.counters"),
            "{lacking}"
        );
    }

    let mut roles = ["aggregate", "devices", "rates", "loads"]
        .map(|role| (user(role), role))
        .map(|(sandbox, role)| (sandbox.start(&format!("run --role {role}")), sandbox));
    let producer = user("produce");
    producer.run("generate --out a.pcap --start 2024-01-01T00:55:00Z --duration 10m");
    producer.run("produce a.pcap");
    producer.write("volumes.csv", "time,device,bytes\n2023-12-31T12:00:00Z,10.0.0.1,5000");
    producer.write("loads.csv", "time,group,direction,bytes\n2023-12-31T12:00:00Z,network,in,5000");
    producer.run("produce volumes.csv loads.csv");
    user("deploy").run("deploy --reset");
    let mut kafka = Kafka::at(&secured.broker.address, &mut Sandbox::new());
    (kafka.prefix, kafka.input) = ("flowseer".to_owned(), Topic::Flows.name("flowseer"));
    wait_until("all roles have published", || {
        roles.iter_mut().for_each(|(run, _)| run.assert_running());
        kafka.last_hour().is_some()
            && [Topic::RateForecasts, Topic::LoadForecasts]
                .iter()
                .all(|&topic| !kafka.messages(topic).is_empty())
    });
    roles.into_iter().for_each(|(run, _)| assert!(!run.stop().contains("starting over")));

    user("backtest")
        .run(&format!("backtest --topic {} --from 2024-01-01 --to 2024-01-02 --out out", kafka.input));
    user("backtest").run("backtest --published --from 2024-01-01 --to 2024-01-02 --out out");
    for (name, expected) in [("serve", "\"connection\":\"connected\""), ("nobody", "authorization failed")] {
        let sandbox = user(name);
        let mut serve = sandbox.start("serve --listen 127.0.0.1:0");
        serve.wait_for("the dashboard is at", 1);
        wait_until(expected, || serve.get("/api/v1/status").1.contains(expected));
    }

    let collector = user("collect");
    let before = kafka.messages(Topic::Flows).len();
    let (collect, _) = start_collect(&collector, "127.0.0.1:0");
    wait_until("its heartbeats arrive", || kafka.messages(Topic::Flows).len() > before);
    collect.stop();
}

#[test]
fn a_secured_cluster() {
    let Some(secured) = Secured::start() else { return };
    each_way_works(&secured);
    each_mistake_is_named(&secured);
    the_documented_rights_suffice(&secured);
}
