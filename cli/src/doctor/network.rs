//! What a rank here would use between hosts, by the defaults and the settings.

use farwin_runtime::settings::{self, ENVIRONMENT, Means, Row};

/// One thing that a site may decide.
pub struct Choice {
    pub what: &'static str,
    pub value: String,
    pub setting: Row,
}

/// There are none if a setting is wrong, which is a finding of its own.
pub fn choices() -> Vec<Choice> {
    let Ok(Means { rdma, tcp, .. }) = Means::read(&ENVIRONMENT) else { return Vec::new() };
    let ports = farwin_rdma::preferred(&rdma).unwrap_or_default();
    let of_each_port =
        |value: fn(&farwin_rdma::Preferred) -> String| listed(ports.iter().map(value));
    let interfaces = farwin_tcp::interfaces(None, tcp.interfaces.as_deref()).map_or_else(
        |cause| cause.to_string(),
        |all| listed(all.iter().map(|it| format!("{} ({})", it.name, it.address))),
    );
    let range =
        tcp.ports.map_or("any".into(), |ports| format!("{} to {}", ports.start(), ports.end()));
    let relaxed = if rdma.is_strictly_ordered { "off" } else { "on" };
    [
        (
            "RDMA ports",
            of_each_port(|it| format!("{}:{}", it.device, it.port)),
            settings::RDMA_PORTS.row,
        ),
        (
            "partition key",
            of_each_port(|it| format!("{:#06x}", it.partition_key)),
            settings::RDMA_PKEY.row,
        ),
        ("service level", rdma.service_level.to_string(), settings::RDMA_SERVICE_LEVEL.row),
        ("traffic class", rdma.traffic_class.to_string(), settings::RDMA_TRAFFIC_CLASS.row),
        ("MTU", of_each_port(|it| it.mtu.to_string()), settings::RDMA_MTU.row),
        ("relaxed ordering", relaxed.into(), settings::RDMA_RELAXED_ORDERING.row),
        ("TCP interfaces", interfaces, settings::TCP_INTERFACES.row),
        ("TCP port range", range, settings::TCP_PORTS.row),
        ("TCP streams", tcp.streams.unwrap_or(1).to_string(), settings::TCP_STREAMS.row),
    ]
    .map(|(what, value, setting)| Choice { what, value, setting })
    .into()
}

fn listed(values: impl Iterator<Item = String>) -> String {
    Some(Vec::from_iter(values).join(", ")).filter(|it| !it.is_empty()).unwrap_or("none".into())
}
