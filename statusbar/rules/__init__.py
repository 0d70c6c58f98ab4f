"""Rules for actions with consequences. Each kind is one module, which reads marks and touches no store."""
