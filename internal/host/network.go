package host

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

// These checks are of settings that keep a working device from its peers.

// checkRoCEMode is about Intel's adapters, which speak one of iWARP and RoCE on
// each port. Intel's own driver chooses by module parameters, and the kernel's
// by devlink.
func (e *exam) checkRoCEMode() {
	var loaded, configured []string
	var file string
	for _, name := range []string{"roce_ena", "roce_port_cfg"} {
		if value := e.value("sys/module/irdma/parameters/" + name); enabled(value) {
			loaded = append(loaded, name+"="+value)
		}
	}
	for _, conf := range e.glob("etc/modprobe.d/*.conf") {
		for _, line := range e.lines(conf) {
			f := strings.Fields(line)
			if len(f) < 3 || f[0] != "options" || f[1] != "irdma" {
				continue
			}
			for _, option := range f[2:] {
				if name, value, _ := strings.Cut(option, "="); (name == "roce_ena" || name == "roce_port_cfg") && enabled(value) {
					configured, file = append(configured, option), "/"+conf
				}
			}
		}
	}
	const reload = `reload the driver: "sudo rmmod irdma; sudo modprobe irdma roce_ena=0 roce_port_cfg=0"`
	fix, cause := reload, ""
	if configured != nil {
		fix = fmt.Sprintf("remove %s from %s, and %s", strings.Join(configured, " and "), file, reload)
	}
	if loaded != nil {
		cause = " (" + strings.Join(loaded, ", ") + ")"
	}
	found := false
	for d, p := range e.ports {
		if d.Driver != "irdma" || !p.Is(verbs.RoCE) {
			continue
		}
		found = true
		portFix := fix
		if loaded == nil && configured == nil {
			portFix = fmt.Sprintf(`set enable_roce to false and then enable_iwarp to true, each with `+
				`"sudo devlink dev param set pci/%s name NAME value VALUE cmode runtime"; `+
				`with Intel's own driver, load irdma with roce_ena=0 and roce_port_cfg=0`, e.pciAddress(d.Name))
		}
		portFix += "; or, if RoCE is what you want, test without the adapter on the emulator's --fabric roce"
		e.add(TopicRoCEMode, Warning, portFix, "%s port %d is in RoCE mode%s, so it cannot talk to an iWARP peer such as the emulator",
			d.Name, p.Number, cause)
	}
	if !found && configured != nil {
		e.add(TopicRoCEMode, Warning, "remove it, unless RoCE is what you want",
			"%s sets %s, so irdma will next load in RoCE mode, which cannot talk to an iWARP peer", file, strings.Join(configured, " and "))
	}
}

func enabled(value string) bool { return value == "Y" || value == "y" || atoi(value) != 0 }

func (e *exam) pciAddress(device string) string {
	for _, line := range e.lines(path.Join(sysDevices, device, "device/uevent")) {
		if address, ok := strings.CutPrefix(line, "PCI_SLOT_NAME="); ok {
			return address
		}
	}
	return "ADDRESS"
}

// checkIPoIB reads the configuration too, because the kernel refuses an MTU that
// the mode cannot carry and so seldom shows one.
func (e *exam) checkIPoIB() {
	const maxDatagram = 4096 - 4 // InfiniBand's largest MTU, less the IPoIB header
	for _, name := range e.list(sysInterfaces) {
		dir := path.Join(sysInterfaces, name)
		if e.value(dir+"/mode") != "datagram" {
			continue
		}
		mtu, source := e.number(dir+"/mtu"), ""
		if mtu <= maxDatagram {
			mtu, source = e.configuredMTU(name)
			source = " in /" + source
		}
		if mtu > maxDatagram {
			e.add(TopicIPoIB, Broken, fmt.Sprintf(`run "echo connected | sudo tee /%s/mode" and set that mode in the interface's `+
				`configuration, or lower the MTU to 2044; mlx5 has connected mode only with ib_ipoib's ipoib_enhanced=0`, dir),
				"%s is IPoIB in datagram mode, but its MTU of %d%s needs connected mode", name, mtu, source)
		}
	}
}

// configuredMTU finds an interface's MTU in the files of ifcfg, NetworkManager,
// systemd-networkd, ifupdown and netplan.
func (e *exam) configuredMTU(name string) (mtu int, file string) {
	for _, file := range e.glob("etc/sysconfig/network*/ifcfg-*", "etc/NetworkManager/system-connections/*", "etc/systemd/network/*.network") {
		keys := map[string]string{}
		for _, line := range e.lines(file) {
			key, value, _ := strings.Cut(line, "=")
			keys[strings.ToLower(strings.TrimSpace(key))] = strings.Trim(value, ` "'`)
		}
		owner := cmp.Or(keys["device"], keys["interface-name"], strings.TrimPrefix(path.Base(file), "ifcfg-"))
		if mtu := atoi(cmp.Or(keys["mtu"], keys["mtubytes"])); mtu > 0 && (owner == name || keys["name"] == name) {
			return mtu, file
		}
	}
	for _, file := range e.glob("etc/network/interfaces", "etc/network/interfaces.d/*", "etc/netplan/*.yaml") {
		inside, depth := false, 0
		for _, line := range e.lines(file) {
			f := strings.Fields(line)
			indent := len(line) - len(strings.TrimLeft(line, " \t"))
			switch {
			case len(f) > 1 && f[0] == "iface":
				inside, depth = f[1] == name, -1
			case slices.Equal(f, []string{name + ":"}):
				inside, depth = true, indent
			case indent <= depth:
				inside = false
			case inside && len(f) == 2 && (f[0] == "mtu" || f[0] == "mtu:"):
				return atoi(f[1]), file
			}
		}
	}
	return 0, ""
}

// checkPortMapper looks at systemd's control groups too, which a copy of /sys has.
func (e *exam) checkPortMapper() {
	running := e.glob("sys/fs/cgroup/system.slice/iwpmd.service", "sys/fs/cgroup/systemd/system.slice/iwpmd.service") != nil ||
		slices.ContainsFunc(e.numbered("proc"), func(pid int) bool { return e.value(fmt.Sprintf("proc/%d/comm", pid)) == "iwpmd" })
	if running {
		e.add(TopicPortMapper, Warning, `run "sudo systemctl mask --now iwpmd"`,
			"iwpmd is running: an iWARP adapter here listens on a mapped port that the emulator and siw cannot find, "+
				"and waits about 10 s before each connection to them")
	}
}
