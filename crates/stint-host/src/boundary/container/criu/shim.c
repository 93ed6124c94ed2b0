/* Preloaded into CRIU, for what it has no option for. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/sched.h>
#include <linux/sockios.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As in `jail.rs`. */
enum { LISTENER_STAND_IN = 5, CONNECTION_STAND_IN = 6 };

static ssize_t (*next_recvmsg)(int, struct msghdr *, int);
static long (*next_syscall)(long, ...);
/* The host's uid for the sandbox's root. */
static unsigned long sandbox_root;
/* In a dump, the inode of the sandbox's network namespace. */
static unsigned long sandbox_network;

static unsigned long setting(const char *name)
{
	const char *value = getenv(name);
	return value ? strtoul(value, NULL, 10) : 0;
}

__attribute__((constructor)) static void start(void)
{
	next_recvmsg = dlsym(RTLD_NEXT, "recvmsg");
	next_syscall = dlsym(RTLD_NEXT, "syscall");
	sandbox_network = setting("STINT_SANDBOX_NETWORK");
	sandbox_root = setting("STINT_SANDBOX_ROOT");
}

static int is_socket_from_outside(int fd)
{
	struct stat status;
	if (fstat(fd, &status) || !S_ISSOCK(status.st_mode))
		return 0;
	int network = ioctl(fd, SIOCGSKNS);
	if (network < 0)
		return 0;
	int outside = !fstat(network, &status) && status.st_ino != sandbox_network;
	close(network);
	return outside;
}

/*
 * The guest's listener and its callers' connections belong to another network namespace, where CRIU
 * cannot find them. When CRIU fetches a copy of one, it gets a file that it has been told is external.
 * The guest keeps its own, and so a dump interrupts no call.
 */
ssize_t recvmsg(int socket, struct msghdr *message, int flags)
{
	ssize_t received = next_recvmsg(socket, message, flags);
	struct cmsghdr *control = received >= 0 && sandbox_network ? CMSG_FIRSTHDR(message) : NULL;
	if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
		return received;
	int *fds = (int *)CMSG_DATA(control);
	for (size_t i = 0; i < (control->cmsg_len - CMSG_LEN(0)) / sizeof(int); i++) {
		int listens = 0;
		socklen_t size = sizeof(listens);
		if (is_socket_from_outside(fds[i]) && !getsockopt(fds[i], SOL_SOCKET, SO_ACCEPTCONN, &listens, &size))
			dup2(listens ? LISTENER_STAND_IN : CONNECTION_STAND_IN, fds[i]);
	}
	return received;
}

/*
 * To see that the sandbox's namespaces belong to its user namespace, a child of CRIU's takes the ids of the
 * sandbox's root, enters that namespace and opens PID 1's others. But PID 1 is closed to everyone in there.
 * The launcher has made them so, and the child stays outside.
 */
int setns(int fd, int kind)
{
	if (sandbox_network && kind == CLONE_NEWUSER && geteuid() != 0)
		return 0;
	return next_syscall(SYS_setns, fd, kind);
}

/*
 * CRIU only runs as the real root, but makes two calls as the sandbox's. The kernel charges a new user
 * namespace's quotas to whoever made it. And a root without CAP_SYS_RESOURCE, as in many containers, may
 * read a process's limits only as the owner of its user namespace.
 */
long syscall(long number, ...)
{
	long args[6];
	va_list list;
	va_start(list, number);
	for (int i = 0; i < 6; i++)
		args[i] = va_arg(list, long);
	va_end(list);

	int makes_users = !sandbox_network && number == SYS_clone3 && ((struct clone_args *)args[0])->flags & CLONE_NEWUSER;
	int reads_limits = sandbox_network && number == SYS_prlimit64 && !args[2] && args[0] != getpid();
	if (makes_users || reads_limits) {
		if (seteuid(sandbox_root))
			return -1;
		setfsuid(0);
	}
	long result = next_syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
	int cause = errno;
	if (((makes_users && result != 0) || reads_limits) && seteuid(0))
		abort();
	errno = cause;
	return result;
}
