//go:build !race && unix

package sock

func raceRelease()   {}
func raceAcquire(FD) {}
