"""Tools for the rig: aligning and checking captures, and measuring a point light."""
