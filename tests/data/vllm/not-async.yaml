async-scheduling: false
