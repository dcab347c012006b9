"""The executor, `XlaLaunch`, the compiler, its caches and the devices."""
