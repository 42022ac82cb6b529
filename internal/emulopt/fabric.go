package emulopt

import (
	"errors"
	"net/netip"
	"slices"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

var fabrics = [...]string{verbs.IWARP: "iwarp", verbs.RoCE: "roce", verbs.InfiniBand: "ib"}

func setFabric(c *config, text string) error {
	i := slices.Index(fabrics[:], strings.ToLower(text))
	if i <= 0 {
		return errors.New("want iwarp, roce or ib")
	}
	c.Fabric = verbs.Transport(i)
	return nil
}

func getFabric(c *config) string {
	if int(c.Fabric) >= len(fabrics) {
		return c.Fabric.String()
	}
	return fabrics[c.Fabric]
}

func setAddresses(c *config, text string) error {
	var all []netip.Addr
	for field := range strings.SplitSeq(text, ",") {
		addr, err := netip.ParseAddr(strings.TrimSpace(field))
		if err != nil {
			return errors.New("want a list of this host's IP addresses")
		}
		all = append(all, addr)
	}
	c.Addresses = all
	return nil
}

func getAddresses(c *config) string {
	var all []string
	for _, addr := range c.Addresses {
		all = append(all, addr.String())
	}
	return strings.Join(all, ",")
}
