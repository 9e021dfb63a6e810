"""`bpre eval` on a user's own footage, which goes through the pipeline of `bpre run`."""
