//go:build !race

package sock

func raceSync() {}
