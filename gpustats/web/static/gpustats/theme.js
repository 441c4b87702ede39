// Loaded before the page is drawn, so that the chosen theme never flashes.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
