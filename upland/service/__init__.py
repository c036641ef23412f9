"""The private Redis and Ray that `upland up` runs, and the HTTP server."""
