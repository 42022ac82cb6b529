package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/goiwarp/iwarp/verbs"
)

// These checks are of what a process needs in order to use a device.

const devNodes = "dev/infiniband"

func (e *exam) checkNodes() {
	if e.notCopied("dev") {
		e.add(TopicNodes, Note, "add /"+devNodes+" to the copy", "the device nodes were not checked: the copy has no dev folder")
		return
	}
	before := len(e.findings)
	for _, d := range e.devices {
		e.checkNodesOf(d.Name, "infiniband_verbs", "uverbs", "ib_uverbs", Broken, "")
		if slices.ContainsFunc(d.Ports, func(p Port) bool { return p.Is(verbs.InfiniBand) }) {
			e.checkNodesOf(d.Name, "infiniband_mad", "umad", "ib_umad", Warning, "; opensm and the fabric's tools need it, programs do not")
		}
	}
	e.checkNode("rdma_cm", "rdma_ucm", Broken, "")
	if len(e.findings) == before {
		e.add(TopicNodes, OK, "", "the nodes under /%s can be used", devNodes)
	}
}

// checkNodesOf checks the nodes that a sysfs class lists for a device.
func (e *exam) checkNodesOf(device, class, kind, module string, level Level, use string) {
	dir := path.Join("sys/class", class)
	var nodes []string
	for _, entry := range e.glob(dir + "/" + kind + "*") {
		if e.value(entry+"/ibdev") == device {
			nodes = append(nodes, entry)
		}
	}
	if !e.exists(dir) {
		nodes = e.glob(devNodes + "/" + kind + "*") // a partial copy does not say whose they are
	}
	if nodes == nil {
		e.add(TopicNodes, level, loadFix(module), "%s has no %s node under /%s%s", device, kind, devNodes, use)
	}
	for _, node := range nodes {
		e.checkNode(path.Base(node), module, level, use)
	}
}

func loadFix(module string) string {
	return fmt.Sprintf(`run "sudo modprobe %s"; in a container, pass the nodes in, as with "--device /%s"`, module, devNodes)
}

func (e *exam) checkNode(node, module string, level Level, use string) {
	name := path.Join(devNodes, node)
	fix := fmt.Sprintf(`run "sudo chmod 666 /%s"; a udev rule with MODE="0666" makes that last`, name)
	info, err := fs.Stat(e.files, name)
	switch {
	case os.IsNotExist(err):
		e.add(TopicNodes, level, loadFix(module), "/%s is missing%s", name, use)
	case err != nil:
		e.add(TopicNodes, level, fmt.Sprintf(`run "sudo chmod 755 /%s"`, devNodes), "/%s is not permitted to this user%s", name, use)
	case level != Broken && e.denied(name):
		// Management nodes are meant to be root's.
		e.add(TopicNodes, Note, "run such tools with sudo", "/%s is not permitted to this user%s", name, use)
	case e.denied(name):
		e.add(TopicNodes, level, fix, "/%s is not permitted to this user (mode %04o)", name, info.Mode().Perm())
	case level == Broken && info.Mode().Perm()&0o006 != 0o006:
		e.add(TopicNodes, Warning, fix, "/%s is not permitted to every user (mode %04o)", name, info.Mode().Perm())
	}
}

// checkProviders follows libibverbs, which loads the libraries that its
// configuration names.
func (e *exam) checkProviders() {
	var named []string
	for _, file := range e.glob("etc/libibverbs.d/*", "usr/local/etc/libibverbs.d/*") {
		for _, line := range e.lines(file) {
			if f := strings.Fields(line); len(f) == 2 && f[0] == "driver" {
				named = append(named, f[1])
			}
		}
	}
	if named == nil && e.notCopied("etc") {
		e.add(TopicProvider, Note, "add /etc/libibverbs.d to the copy", "the provider libraries were not checked: the copy has no etc folder")
		return
	}
	if e.live {
		list := os.Getenv("RDMAV_DRIVERS") + ":" + os.Getenv("IBV_DRIVERS")
		named = append(named, strings.FieldsFunc(list, func(r rune) bool { return r == ':' || r == ';' })...)
	}
	const fix = `install rdma-core's providers: "sudo apt install ibverbs-providers" or "sudo dnf install libibverbs"`
	for _, d := range e.devices {
		i := slices.IndexFunc(named, func(name string) bool { return name == d.Driver || path.Base(name) == "lib"+d.Driver })
		switch {
		case d.Driver == "" && named != nil:
			e.add(TopicProvider, Note, `see whether "ibv_devinfo" lists it`, "%s has an unknown driver, so its provider library was not checked", d.Name)
		case i < 0:
			e.add(TopicProvider, Broken, fix, "no provider library for %s: /etc/libibverbs.d does not name %s", d.Name, cmp.Or(d.Driver, "any"))
		case !e.hasLibrary(named[i]):
			e.add(TopicProvider, Broken, fix, "no provider library for %s: lib%s-rdmav*.so is not installed", d.Name, d.Driver)
		default:
			e.add(TopicProvider, OK, "", "libibverbs has the %s provider for %s", d.Driver, d.Name)
		}
	}
}

// hasLibrary gives a copy without /usr the benefit of the doubt.
func (e *exam) hasLibrary(driver string) bool {
	const suffix = "-rdmav*.so"
	if !e.exists("usr") {
		return true
	}
	if path.IsAbs(driver) {
		return e.glob(driver[1:]+suffix) != nil
	}
	dirs := []string{"usr/lib*", "usr/lib/*-linux-*", "usr/local/lib*"}
	if e.live {
		dirs = append(dirs, strings.Split(os.Getenv("LD_LIBRARY_PATH"), ":")...)
	}
	return slices.ContainsFunc(dirs, func(dir string) bool {
		dir, file := strings.Trim(dir, "/"), "lib"+driver+suffix
		return e.glob(path.Join(dir, "libibverbs", file), path.Join(dir, file)) != nil
	})
}

const unlimited = -1

func (e *exam) checkMemlock() {
	// Queues alone can pass the old default of 64 KiB, and benchmarks pass the
	// newer one of 8 MiB.
	const tiny, low = 64 << 10, 64 << 20
	const fix = `put "* - memlock unlimited" in /etc/security/limits.conf and log in again; ` +
		`for a service set LimitMEMLOCK=infinity, and for a container "--ulimit memlock=-1"`
	switch limit, known := e.memlock(); {
	case !known:
		e.add(TopicMemlock, Note, `see whether "ulimit -l" there says unlimited`, "the locked-memory limit is not known")
	case limit == unlimited:
		e.add(TopicMemlock, OK, "", "locked memory is unlimited")
	case limit <= tiny:
		e.add(TopicMemlock, Broken, fix, "the locked-memory limit is only %d KiB, too low to register memory", limit>>10)
	case limit <= low:
		e.add(TopicMemlock, Warning, fix, "the locked-memory limit is low: no more than %d KiB can be registered", limit>>10)
	default:
		e.add(TopicMemlock, Note, fix, "the locked-memory limit lets %d MiB be registered", limit>>20)
	}
}

// memlock returns the soft limit in bytes: this process's, or failing that what
// PAM gives every user.
func (e *exam) memlock() (limit int64, known bool) {
	parse := func(text string, unit int64) {
		switch n, err := strconv.ParseUint(text, 10, 50); {
		case err == nil:
			limit, known = int64(n)*unit, true
		case errors.Is(err, strconv.ErrRange), text == "unlimited", text == "infinity", text == "-1":
			limit, known = unlimited, true
		}
	}
	for _, line := range e.lines("proc/self/limits") {
		if f := strings.Fields(line); len(f) > 3 && strings.HasPrefix(line, "Max locked memory") {
			parse(f[3], 1)
			return limit, known
		}
	}
	for _, file := range e.glob("etc/security/limits.conf", "etc/security/limits.d/*.conf") {
		for _, line := range e.lines(file) {
			if f := strings.Fields(line); len(f) == 4 && f[0] == "*" && f[1] != "hard" && f[2] == "memlock" {
				parse(f[3], 1<<10)
			}
		}
	}
	return limit, known
}
