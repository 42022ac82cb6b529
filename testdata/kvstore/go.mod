module example.com/kvstore

go 1.26.0

require github.com/goiwarp/iwarp v0.0.0

replace github.com/goiwarp/iwarp => ../..
