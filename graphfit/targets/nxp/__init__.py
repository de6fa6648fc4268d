"""NXP's eIQ Neutron, in the i.MX 95."""
