module example.com/kvstore

go 1.26.0

require github.com/goiwarp/iwarp v0.0.0

require (
	golang.org/x/net v0.65.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)

replace github.com/goiwarp/iwarp => ../..
