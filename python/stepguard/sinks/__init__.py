"""Where trace records go. A sink never decides anything and never raises into the agent."""
