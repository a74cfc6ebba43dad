#cloud-config
# Makes a new Debian 12 or Ubuntu 24.04 machine, or a later one, ready for `dense deploy` with `user: dense`.
# Put your own public key below. No secret belongs here: every program on the machine can read its user data.
package_update: true
packages:
  - python3
  - dbus-user-session
  - libpam-systemd

users:
  - default
  - name: dense
    shell: /bin/bash
    lock_passwd: true
    ssh_authorized_keys:
      - ssh-ed25519 REPLACE_WITH_YOUR_PUBLIC_KEY

# Periods follow the clock.
ntp:
  enabled: true

# Lets the account's services start at boot, and outlive its logins.
runcmd:
  - [loginctl, enable-linger, dense]
