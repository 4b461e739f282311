"""The KFP pipeline that takes a spec through its steps."""
