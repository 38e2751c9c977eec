// Its packages are installed in the folder above.
module.exports = { turbopack: { root: require('path').dirname(__dirname) } };
