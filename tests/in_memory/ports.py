"""What a modelled activator makes of the tables of ports."""

from autoscaler.wire.port_table import SHARD_LABEL, as_bits, parse_port_table


def open_ports(leases):
    """By port, the revision that an activator with these Leases serves there."""
    tables = (parse_port_table(each) for each in leases if SHARD_LABEL in each["metadata"].get("labels", {}))
    return {each.port: each.key for table in tables for each in table.assignments or () if each.use != "released"}


def listening(leases):
    return as_bits(open_ports(leases))
