//! Tells `src/py` which Python it is built for, such as by the flag `Py_LIMITED_API` for the stable ABI.

fn main() {
    #[cfg(feature = "python")]
    pyo3_build_config::use_pyo3_cfgs();
}
