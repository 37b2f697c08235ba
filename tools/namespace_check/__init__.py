"""Forms a cluster across separate network namespaces. It needs Linux, `ip`, `unshare` and `nsenter`."""
