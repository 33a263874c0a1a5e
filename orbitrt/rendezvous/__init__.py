"""An arm that meets a tracked object: kinematics, plans, forecasts, and a simulation."""
